#pragma once

#include "imaging/decoder.h"
#include "imaging/image_file.h"

namespace convserve {

// What an array's stored numbers stand for.
struct ZarrValues {
  std::optional<double> no_data;
  double scale = 1;
  double offset = 0;

  bool is_packed() const { return scale != 1 || offset != 0; }
};

// What a Zarr store's documents say of the image in it: a plain array, or an OME-Zarr pyramid.
struct ZarrImage {
  static ZarrImage read(const ImageFile::Opener& open_file, const DecodeOptions& options);

  // The folder of the chosen level's array, inside the store. It is empty, or ends in a slash.
  std::string folder;
  // A letter of "tczyx" for each of its axes.
  std::string axes;
  // Otherwise they follow from the sizes and the model.
  bool names_its_axes = false;
  bool has_fill_value = true;
  ZarrValues values;
  std::vector<ImageSize> levels;
  // These two are of level 0.
  Spacing spacing;
  Georeferencing georeferencing;
};

}  // namespace convserve
