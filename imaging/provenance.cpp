#include "imaging/provenance.h"

#include <algorithm>
#include <utility>

#include "imaging/coverage.h"
#include "imaging/page_layout.h"
#include "imaging/reversed_volume.h"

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

// A picture's resolution and a microscope's pixel size stand in for each other.
void describe_planes(ImageFormat& format) {
  constexpr double kMicrometresInAMillimetre = 1000;
  ImageMetadata& metadata = format.metadata;
  metadata.stack.depths = format.pages / metadata.stack.times;
  std::array<double, 3>& size = metadata.spacing.size;
  if (const std::optional<Resolution>& known = metadata.resolution; known && size[0] == 0) {
    size[0] = kMicrometresInAMillimetre / known->across;
    size[1] = kMicrometresInAMillimetre / known->down;
  } else if (metadata.spacing.is_in_micrometres && size[0] > 0 && size[1] > 0) {
    metadata.resolution = {kMicrometresInAMillimetre / size[0],
                           kMicrometresInAMillimetre / size[1]};
  }
  if (format.pages > 1 && metadata.stack.is_described)
    format.description = describe_pages(metadata.stack, metadata.spacing, format.pixels);
}

// Puts the axes back in the file's order.
void encode_reversed(ImageFormat format, Provenance source, const SpillFolder& spill_folder,
                     const std::function<Tensor()>& next_rows, const FileWriter& write) {
  const int64_t times = source.metadata.stack.times;
  Shape& shape = format.pixels.shape;
  const TensorType made{format.pixels.dtype, {format.pages / times, shape[0], shape[1], shape[2]}};
  format.pages = times * std::exchange(shape[1], made.shape[0]);
  source.has_reversed_axes = false;
  std::swap(source.mapping.scale_x, source.mapping.scale_z);
  std::swap(source.mapping.offset_x, source.mapping.offset_z);
  std::optional<ReversedVolume> volume;
  int64_t next = 0;
  const auto next_plane = [&] {
    const int64_t plane = next++ % made.shape[2];
    ReversedVolume& held = plane == 0 || !volume ? volume.emplace(made, spill_folder) : *volume;
    while (!held.is_complete()) held.append(next_rows());
    return held.plane(plane, whole_box({made.shape[1], made.shape[0]}));
  };
  encode_result(std::move(format), source, spill_folder, next_plane, write);
}

}  // namespace

void encode_result(ImageFormat format, const Provenance& source, const SpillFolder& spill_folder,
                   const std::function<Tensor()>& next_rows, const FileWriter& write) {
  if (source.has_reversed_axes) {
    encode_reversed(std::move(format), source, spill_folder, next_rows, write);
    return;
  }
  format.metadata = source.metadata.on_grid(source.mapping)
                        .for_colours(format.is_mask() ? 0 : format.pixels.shape[2]);
  format.block = source.block;
  format.spill_folder = &spill_folder;
  describe_planes(format);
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
