#include "imaging/metadata.h"

#include <algorithm>
#include <array>

namespace convserve {
namespace {

void move(Polynomials& polynomials, const ImageMapping& mapping) {
  const auto moved = [](double centre, double scale, double offset) {
    return ((centre + 0.5 - offset) / scale) - 0.5;
  };
  polynomials.row_offset = moved(polynomials.row_offset, mapping.scale_y, mapping.offset_y);
  polynomials.column_offset = moved(polynomials.column_offset, mapping.scale_x, mapping.offset_x);
  polynomials.row_scale /= mapping.scale_y;
  polynomials.column_scale /= mapping.scale_x;
}

void move(Georeferencing& place, const ImageMapping& mapping) {
  if (place.polynomials) move(*place.polynomials, mapping);
  for (ControlPoint& point : place.control_points) {
    point.column = (point.column - mapping.offset_x) / mapping.scale_x;
    point.row = (point.row - mapping.offset_y) / mapping.scale_y;
  }
  if (!place.transform) return;
  for (double* axis : {place.transform->data(), place.transform->data() + 3}) {
    axis[0] += (axis[1] * mapping.offset_x) + (axis[2] * mapping.offset_y);
    axis[1] *= mapping.scale_x;
    axis[2] *= mapping.scale_y;
  }
}

}  // namespace

ImageMetadata ImageMetadata::on_grid(const ImageMapping& mapping) const {
  ImageMetadata moved = *this;
  move(moved.georeferencing, mapping);
  if (resolution) {
    moved.resolution = {resolution->across / mapping.scale_x, resolution->down / mapping.scale_y};
  }
  return moved;
}

ImageMetadata ImageMetadata::for_colours(int64_t channels) const {
  constexpr size_t kColourSpaceAt = 16;
  ImageMetadata kept = *this;
  const std::string space = icc_profile.substr(std::min(kColourSpaceAt, icc_profile.size()), 4);
  const bool suits = channels > 0 && channels <= 4 && space == (channels <= 2 ? "GRAY" : "RGB ");
  if (!suits) kept.icc_profile.clear();
  if (channels == 0) {
    kept.exif.clear();
    kept.exif_entries.clear();
  }
  return kept;
}

// Directory 3 is the GPS one. Makers' notes and XMP packets repeat positions and serial numbers.
ImageMetadata ImageMetadata::without_location() const {
  constexpr std::array kPrivate = {"exif-ifd3-",      "SerialNumber", "ImageUniqueID",  "MakerNote",
                                   "CameraOwnerName", "XMLPacket",    "ImageResources", "IPTC"};
  ImageMetadata kept = *this;
  std::erase_if(kept.exif_entries, [&](const std::string& name) {
    return std::ranges::any_of(kPrivate, [&](const char* part) { return name.contains(part); });
  });
  return kept;
}

}  // namespace convserve
