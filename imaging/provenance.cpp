#include "imaging/provenance.h"

#include <algorithm>
#include <cmath>

#include "imaging/no_data.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

double no_data_value(const ImageFormat& format) {
  if (format.pixels.dtype == DType::Float32) return std::nan("");
  if (!format.is_mask) return 0;
  return format.pixels.dtype == DType::UInt8 ? UINT8_MAX : UINT16_MAX;
}

// A picture's black becomes the next level, as in GDAL's own tools.
void reserve_value(Tensor& pixels, double value, bool is_mask) {
  if (std::isnan(value)) return;
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    if (!is_mask) {
      std::ranges::replace(pixels.elements<T>(), T{0}, T{1});
    } else if (std::ranges::contains(pixels.elements<T>(), static_cast<T>(value))) {
      reject("class {} is also what marks pixels without data; ask for png or a tensor", value);
    }
  });
}

}  // namespace

void encode_result(ImageFormat format, const Provenance& source,
                   const std::function<Tensor()>& next_rows, const FileWriter& write) {
  format.metadata = source.metadata.on_grid(source.mapping)
                        .for_colours(format.is_mask ? 0 : format.pixels.shape[2]);
  format.metadata.no_data.reset();
  if (!source.no_data || format.encoding != Encoding::Tiff) {
    encode_image(format, next_rows, write);
    return;
  }
  const double value = no_data_value(format);
  format.metadata.no_data = value;
  int64_t row = 0;
  const auto marked_rows = [&] {
    Tensor pixels = next_rows();
    reserve_value(pixels, value, format.is_mask);
    source.no_data->mark(pixels, std::exchange(row, row + pixels.shape()[0]), source.mapping,
                         value);
    return pixels;
  };
  encode_image(format, marked_rows, write);
}

}  // namespace convserve
