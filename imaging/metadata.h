#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "imaging/image_input.h"

namespace convserve {

// GeoTIFF's tags. The last three name the coordinate system, and are carried as they are.
struct Georeferencing {
  std::vector<double> pixel_scale;
  std::vector<double> tiepoints;
  std::vector<double> transformation;
  // The rational polynomials of a scene that is not yet rectified.
  std::vector<double> polynomials;
  std::vector<uint16_t> keys;
  std::vector<double> key_numbers;
  std::string key_text;

  bool empty() const { return tiepoints.empty() && transformation.empty() && polynomials.empty(); }
};

struct Resolution {
  // Pixels in a millimetre.
  double across = 0;
  double down = 0;
};

// What a file says beside its pixels, for the upright image.
struct ImageMetadata {
  std::string icc_profile;
  std::string exif;
  // The entries of that which are to be written, by libvips' names for them.
  std::set<std::string> exif_entries;
  std::optional<Resolution> resolution;
  Georeferencing georeferencing;
  // What every band holds where nothing was measured.
  std::optional<double> no_data;
  // False for a file with a second or fourth band that is not alpha.
  bool extra_band_is_alpha = true;

  // For another grid of pixels, whose positions `mapping` takes to this one's.
  ImageMetadata on_grid(const ImageMapping& mapping) const;
  // Without what describes colours, unless it suits a picture of this many bands. A mask has none.
  ImageMetadata for_colours(int64_t bands) const;
  // Without the EXIF fields that say where a photograph was taken, or with whose camera.
  ImageMetadata without_location() const;
};

}  // namespace convserve
