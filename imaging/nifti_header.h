#pragma once

#include <array>
#include <string>

#include "imaging/metadata.h"

namespace convserve {

// The fields of a NIfTI-1 or NIfTI-2 header that concern its voxels and their place.
struct NiftiHeader {
  static constexpr int64_t kLongest = 540;
  enum Type : uint16_t {
    kUInt8 = 2,
    kInt16 = 4,
    kInt32 = 8,
    kFloat32 = 16,
    kFloat64 = 64,
    kInt8 = 256,
    kUInt16 = 512,
    kUInt32 = 768,
    kInt64 = 1024,
    kUInt64 = 1280,
  };

  // By its first four bytes.
  static bool starts(std::string_view bytes);
  static NiftiHeader parse(std::string_view bytes);
  // As NIfTI-1, up to the first voxel.
  std::string serialise() const;

  // x, y, z, time and channels, of which x changes fastest.
  std::array<int64_t, 5> sizes{1, 1, 1, 1, 1};
  int type = kFloat32;
  bool is_swapped = false;
  int64_t first_voxel = 0;
  // A voxel's value is what is stored, times the slope, plus the intercept.
  double slope = 1;
  double intercept = 0;
  bool holds_labels = false;
  ScanPlace place;
};

// The two say the same, as far as each can.
Spacing spacing_of(const ScanPlace& place);
ScanPlace scan_place_of(const Spacing& spacing);

}  // namespace convserve
