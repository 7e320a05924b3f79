#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/geometry/image_size.h"

namespace convserve {

struct ControlPoint {
  double column = 0;
  double row = 0;
  std::array<double, 3> place{};
};

// The rational polynomials (RPCs) of a scene that is not yet rectified.
struct Polynomials {
  // These four count from the centre of the first pixel.
  double row_offset = 0;
  double column_offset = 0;
  double row_scale = 1;
  double column_scale = 1;
  // The terms that do not concern the pixels, by GDAL's names.
  std::map<std::string, std::string> terms;
};

// Where an image lies on the map, in GDAL's model. Positions count from the first pixel's corner.
struct Georeferencing {
  // As WKT, or a code such as EPSG:4326. Empty if the file has none, or it was not asked for.
  std::string crs;
  // Of a dynamic datum; otherwise 0.
  double epoch = 0;
  // x = t[0] + column * t[1] + row * t[2], and y = t[3] + column * t[4] + row * t[5].
  std::optional<std::array<double, 6>> transform;
  std::vector<ControlPoint> control_points;
  std::optional<Polynomials> polynomials;
  // Each sample was measured at a point, and not over its pixel's area.
  bool is_point_sampled = false;

  bool empty() const { return !transform && control_points.empty() && !polynomials; }
};

struct Resolution {
  // Pixels in a millimetre.
  double across = 0;
  double down = 0;
};

// The planes of a file that has several. Each time has all of its depths.
struct Stack {
  int64_t times = 1;
  int64_t depths = 1;
  // False for pages of which nothing is said. They count as depths.
  bool is_described = false;

  int64_t planes() const { return times * depths; }
};

// The sizes of a microscope's or a scanner's voxels, for x, y and z. A size of 0 is not known.
struct Spacing {
  std::array<double, 3> size{};
  // The centre of the first.
  std::array<double, 3> origin{};
  // Otherwise the file names no unit.
  bool is_in_micrometres = true;
  // Between two times.
  double seconds = 0;
};

// Where a scan's voxels lie in the scanner, in the fields and units of a NIfTI header.
struct ScanPlace {
  // The quaternion form, whose voxel sizes are `steps`. A `handedness` of -1 turns the slices
  // round.
  int quaternion_code = 0;
  std::array<double, 3> quaternion{};
  std::array<double, 3> offset{};
  std::array<double, 3> steps{};
  double handedness = 1;
  // The matrix form.
  int matrix_code = 0;
  std::array<std::array<double, 4>, 3> matrix{};
  double time_step = 0;
  int units = 0;
};

// From a unit's name or symbol. Each is 0 for one that it does not know.
double micrometres_in(std::string_view unit);
double seconds_in(std::string_view unit);

// What a file says beside its pixels.
struct ImageMetadata {
  std::string icc_profile;
  std::string exif;
  // The entries of that which are to be written, by libvips' names for them.
  std::set<std::string> exif_entries;
  std::optional<Resolution> resolution;
  Georeferencing georeferencing;
  Stack stack;
  Spacing spacing;
  std::optional<ScanPlace> scan;
  // False for a file with a second or fourth channel that is not alpha.
  bool extra_channel_is_alpha = true;

  // For another grid of pixels, whose positions `mapping` takes to this one's.
  ImageMetadata on_grid(const ImageMapping& mapping) const;
  // Without what describes colours, unless it suits a picture of this many channels. A mask has
  // none.
  ImageMetadata for_colours(int64_t channels) const;
  // Without the EXIF fields that say where a photograph was taken, or with whose camera.
  ImageMetadata without_location() const;
};

}  // namespace convserve
