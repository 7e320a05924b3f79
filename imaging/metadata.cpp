#include "imaging/metadata.h"

#include <algorithm>
#include <array>
#include <cmath>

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

using Triple = std::array<double, 3>;

Triple scales_of(const ImageMapping& mapping) {
  return {mapping.scale_x, mapping.scale_y, mapping.scale_z};
}

// From the centre of the old grid's first voxel to that of the new one's, in the old voxels.
Triple shifts_of(const ImageMapping& mapping) {
  Triple shifts = {mapping.offset_x, mapping.offset_y, mapping.offset_z};
  for (size_t i = 0; i < shifts.size(); ++i) shifts[i] += (scales_of(mapping)[i] - 1) / 2;
  return shifts;
}

void move(Spacing& spacing, const ImageMapping& mapping) {
  for (size_t i = 0; i < spacing.size.size(); ++i) {
    spacing.origin[i] += spacing.size[i] * shifts_of(mapping)[i];
    spacing.size[i] *= scales_of(mapping)[i];
  }
}

std::array<Triple, 3> rotation_by(const Triple& quaternion) {
  const auto [b, c, d] = quaternion;
  const double a = std::sqrt(std::max(1 - (b * b) - (c * c) - (d * d), 0.0));
  return {{{1 - (2 * ((c * c) + (d * d))), 2 * ((b * c) - (a * d)), 2 * ((b * d) + (a * c))},
           {2 * ((b * c) + (a * d)), 1 - (2 * ((b * b) + (d * d))), 2 * ((c * d) - (a * b))},
           {2 * ((b * d) - (a * c)), 2 * ((c * d) + (a * b)), 1 - (2 * ((b * b) + (c * c)))}}};
}

void move(ScanPlace& scan, const ImageMapping& mapping) {
  const std::array<Triple, 3> rotation = rotation_by(scan.quaternion);
  for (size_t axis = 0; axis < 3; ++axis) {
    const double shift = shifts_of(mapping)[axis];
    const double scale = scales_of(mapping)[axis];
    const double step = scan.steps[axis] * (axis == 2 ? scan.handedness : 1);
    for (size_t row = 0; row < 3; ++row) {
      scan.offset[row] += rotation[row][axis] * step * shift;
      scan.matrix[row][3] += scan.matrix[row][axis] * shift;
      scan.matrix[row][axis] *= scale;
    }
    scan.steps[axis] *= scale;
  }
}

double factor_of(std::string_view unit, const std::map<std::string_view, double>& factors) {
  const auto found = factors.find(unit);
  return found != factors.end() ? found->second : 0;
}

}  // namespace

// The micro sign comes in two code points, in ImageJ's escape, and as as_utf8() leaves Latin-1.
double micrometres_in(std::string_view unit) {
  return factor_of(unit, {{"pm", 1e-6},    {"picometer", 1e-6}, {"Å", 1e-4},   {"angstrom", 1e-4},
                          {"nm", 1e-3},    {"nanometer", 1e-3}, {"µm", 1},     {"μm", 1},
                          {"\\u00B5m", 1}, {"\\xb5m", 1},       {"um", 1},     {"micron", 1},
                          {"microns", 1},  {"micrometer", 1},   {"mm", 1e3},   {"millimeter", 1e3},
                          {"cm", 1e4},     {"centimeter", 1e4}, {"in", 25400}, {"inch", 25400},
                          {"m", 1e6},      {"meter", 1e6},      {"km", 1e9},   {"kilometer", 1e9}});
}

double seconds_in(std::string_view unit) {
  return factor_of(unit, {{"µs", 1e-6},
                          {"microsecond", 1e-6},
                          {"ms", 1e-3},
                          {"millisecond", 1e-3},
                          {"s", 1},
                          {"sec", 1},
                          {"second", 1},
                          {"min", 60},
                          {"minute", 60},
                          {"h", 3600},
                          {"hour", 3600},
                          {"d", 86400},
                          {"day", 86400}});
}

ImageMetadata ImageMetadata::on_grid(const ImageMapping& mapping) const {
  ImageMetadata moved = *this;
  move(moved.georeferencing, mapping);
  move(moved.spacing, mapping);
  if (moved.scan) move(*moved.scan, mapping);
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
