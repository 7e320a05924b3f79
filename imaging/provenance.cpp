#include "imaging/provenance.h"

#include <utility>

#include "imaging/no_data.h"

namespace convserve {

void encode_result(ImageFormat format, const Provenance& source,
                   const std::function<Tensor()>& next_rows, const FileWriter& write) {
  format.metadata = source.metadata.on_grid(source.mapping)
                        .for_colours(format.is_mask() ? 0 : format.pixels.shape[2]);
  format.metadata.no_data.reset();
  if (!source.no_data || format.encoding != Encoding::Tiff) {
    encode_image(format, next_rows, write);
    return;
  }
  const double value = format.no_data_value();
  format.metadata.no_data = value;
  int64_t row = 0;
  const auto marked_rows = [&] {
    Tensor pixels = next_rows();
    if (format.is_no_data_a_class() && holds_value(pixels, value)) {
      reject("class {} is also what marks pixels without data; ask for png or a tensor", value);
    }
    source.no_data->mark(pixels, std::exchange(row, row + pixels.shape()[0]), source.mapping,
                         value);
    return pixels;
  };
  encode_image(format, marked_rows, write);
}

}  // namespace convserve
