#include "imaging/provenance.h"

#include <algorithm>
#include <utility>

#include "imaging/coverage.h"

namespace convserve {
namespace {

bool has_room_for_alpha(const ImageFormat& format) {
  const int64_t channels = format.pixels.shape[2];
  return !format.is_mask() && format.encoding != Encoding::Jpeg &&
         format.pixels.dtype != DType::Float32 && (channels == 1 || channels == 3);
}

// One channel that a model makes of three is a map, such as depth or a matte, and not the picture.
bool keeps_opacity(const ImageFormat& format, const Provenance& source) {
  return source.coverage->has_opacity() && has_room_for_alpha(format) &&
         (format.pixels.shape[2] == 3 || source.channels == 1);
}

// A TIFF picture gives up its level 0 to mark them, which classes cannot do.
bool marks_holes_by_alpha(const ImageFormat& format, const Provenance& source) {
  return source.holes == Holes::Declared && has_room_for_alpha(format) &&
         (format.encoding == Encoding::Png || format.may_hold_classes);
}

Tensor with_opaque_alpha(const Tensor& pixels) {
  const Shape& shape = pixels.shape();
  Tensor result({pixels.dtype(), {shape[0], shape[1], shape[2] + 1}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* from = pixels.elements<T>().data();
    T* to = result.elements<T>().data();
    for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
      for (int64_t channel = 0; channel < shape[2]; ++channel) *to++ = *from++;
      *to++ = std::numeric_limits<T>::max();
    }
  });
  return result;
}

[[noreturn]] void reject_ambiguous_class(const ImageFormat& format) {
  reject("class {} is also what marks pixels without data; ask for a tensor",
         format.no_data_value());
}

// Black becomes the next level, as in GDAL's own tools.
void free_no_data_value(Tensor& pixels, const ImageFormat& format) {
  if (format.is_mask()) {
    if (holds_value(pixels, format.no_data_value())) reject_ambiguous_class(format);
    return;
  }
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    for (T& sample : pixels.elements<T>()) sample = std::max<T>(sample, 1);
  });
}

}  // namespace

void encode_result(ImageFormat format, const Provenance& source,
                   const std::function<Tensor()>& next_rows, const FileWriter& write) {
  format.metadata = source.metadata.on_grid(source.mapping)
                        .for_colours(format.is_mask() ? 0 : format.pixels.shape[2]);
  if (!source.coverage) {
    encode_image(format, next_rows, write);
    return;
  }
  const bool has_opacity = keeps_opacity(format, source);
  const bool adds_alpha = has_opacity || marks_holes_by_alpha(format, source);
  format.declares_no_data = source.holes == Holes::Declared && !adds_alpha &&
                            (format.encoding == Encoding::Tiff || format.is_mask());
  if (adds_alpha) {
    ++format.pixels.shape[2];
    format.metadata.extra_channel_is_alpha = true;
  }
  const bool is_value_taken = !format.has_spare_no_data_value();
  int64_t next_row = 0;
  const auto covered_rows = [&] {
    Tensor pixels = adds_alpha ? with_opaque_alpha(next_rows()) : next_rows();
    const int64_t row = std::exchange(next_row, next_row + pixels.shape()[0]);
    if (has_opacity) source.coverage->fill_alpha(pixels, row, source.mapping);
    if (format.declares_no_data && is_value_taken) free_no_data_value(pixels, format);
    const bool has_holes =
        source.coverage->mark_holes(pixels, row, source.mapping, format.no_data_value());
    if (has_holes && format.is_mask() && is_value_taken && !format.declares_no_data)
      reject_ambiguous_class(format);
    return pixels;
  };
  encode_image(format, covered_rows, write);
}

}  // namespace convserve
