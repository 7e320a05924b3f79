#pragma once

#include <map>

#include "imaging/encode.h"

namespace convserve {

// The documents and chunk names of an OME-Zarr group with one level, named "0": OME-Zarr 0.5 in
// Zarr's version 3, or 0.4 in its version 2. The axes are t, c, z, y and x, without those of the
// first three that have one position. A chunk is a square of one plane and channel.
class ZarrDocuments {
 public:
  // The format must outlive it.
  ZarrDocuments(const ImageFormat& format, ImageSize size, int64_t chunk_side);

  // `at` has a position for each of the five axes.
  std::string chunk_name(const Index& at) const;
  // By their paths in the store.
  std::map<std::string, std::string> files() const;

 private:
  bool has_axis(size_t axis) const { return axis >= 3 || sizes_[axis] > 1; }

  const ImageFormat& format_;
  Shape sizes_;
  int64_t chunk_side_;
  bool is_version_3_;
};

// One chunk's bytes, as the documents' codec has them.
std::string compress_chunk(std::string_view bytes);

}  // namespace convserve
