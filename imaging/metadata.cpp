#include "imaging/metadata.h"

#include <algorithm>
#include <array>
#include <utility>

namespace convserve {
namespace {

// Whether positions count from the centre of the first pixel, not from its corner.
bool counts_from_centres(const std::vector<uint16_t>& keys) {
  constexpr uint16_t kRasterType = 1025;
  constexpr uint16_t kPixelIsPoint = 2;
  for (size_t i = 4; i + 3 < keys.size(); i += 4) {
    if (keys[i] == kRasterType) return keys[i + 1] == 0 && keys[i + 3] == kPixelIsPoint;
  }
  return false;
}

ImageMapping between_centres(ImageMapping mapping) {
  mapping.offset_x += (mapping.scale_x - 1) / 2;
  mapping.offset_y += (mapping.scale_y - 1) / 2;
  return mapping;
}

// Only the first line and sample, and their scales, concern the pixels.
void move_polynomials(std::vector<double>& numbers, const ImageMapping& mapping) {
  enum : uint8_t { LineOffset = 2, SampleOffset = 3, LineScale = 7, SampleScale = 8 };
  if (numbers.size() <= SampleScale) return;
  numbers[LineOffset] = (numbers[LineOffset] - mapping.offset_y) / mapping.scale_y;
  numbers[SampleOffset] = (numbers[SampleOffset] - mapping.offset_x) / mapping.scale_x;
  numbers[LineScale] /= mapping.scale_y;
  numbers[SampleScale] /= mapping.scale_x;
}

void move(Georeferencing& tags, const ImageMapping& corners) {
  move_polynomials(tags.polynomials, between_centres(corners));
  const ImageMapping mapping = counts_from_centres(tags.keys) ? between_centres(corners) : corners;
  // A 4x4 matrix, by rows.
  std::vector<double>& matrix = tags.transformation;
  for (size_t row = 0; row + 3 < matrix.size(); row += 4) {
    matrix[row + 3] += (matrix[row] * mapping.offset_x) + (matrix[row + 1] * mapping.offset_y);
    matrix[row] *= mapping.scale_x;
    matrix[row + 1] *= mapping.scale_y;
  }
  // Each is a column, a row and a layer, and then where they lie.
  std::vector<double>& points = tags.tiepoints;
  for (size_t i = 0; i + 5 < points.size(); i += 6) {
    points[i] = (points[i] - mapping.offset_x) / mapping.scale_x;
    points[i + 1] = (points[i + 1] - mapping.offset_y) / mapping.scale_y;
  }
  if (tags.pixel_scale.size() < 2) return;
  tags.pixel_scale[0] *= mapping.scale_x;
  tags.pixel_scale[1] *= mapping.scale_y;
  if (points.size() != 6) return;
  // Some readers take a lone point to be the first pixel's.
  points[3] -= std::exchange(points[0], 0) * tags.pixel_scale[0];
  points[4] += std::exchange(points[1], 0) * tags.pixel_scale[1];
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

ImageMetadata ImageMetadata::for_colours(int64_t bands) const {
  constexpr size_t kColourSpaceAt = 16;
  ImageMetadata kept = *this;
  const std::string space = icc_profile.substr(std::min(kColourSpaceAt, icc_profile.size()), 4);
  const bool suits = bands > 0 && bands <= 4 && space == (bands <= 2 ? "GRAY" : "RGB ");
  if (!suits) kept.icc_profile.clear();
  if (bands == 0) {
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
