#include "imaging/nifti_header.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "imaging/decoder.h"

namespace convserve {
namespace {

// Where a version has its fields. The quaternion, its offset and the matrix follow one another.
struct NiftiOffsets {
  int32_t length;
  size_t magic, sizes, type, steps, first_voxel, slope, units, codes, quaternion;
};
constexpr NiftiOffsets kVersion1{348, 344, 40, 70, 76, 108, 112, 123, 252, 256};
constexpr NiftiOffsets kVersion2{540, 4, 16, 12, 104, 168, 176, 500, 344, 352};

constexpr int kSpaceUnits = 7;
constexpr int kMillimetres = 2;
constexpr int kSeconds = 8;

class FieldReader {
 public:
  FieldReader(std::string_view bytes, bool is_swapped) : bytes_(bytes), is_swapped_(is_swapped) {}

  template <class T>
  T at(size_t offset, size_t index = 0) const {
    std::array<char, sizeof(T)> field{};
    bytes_.copy(field.data(), sizeof(T), offset + (index * sizeof(T)));
    if (is_swapped_) std::ranges::reverse(field);
    return std::bit_cast<T>(field);
  }

 private:
  std::string_view bytes_;
  bool is_swapped_;
};

bool is_a_headers_length(int32_t length) {
  return length == kVersion1.length || length == kVersion2.length;
}

template <class Size, class Code, class Real>
void read_fields(const FieldReader& fields, const NiftiOffsets& offsets, NiftiHeader& header) {
  const int64_t rank = fields.at<Size>(offsets.sizes);
  if (rank < 2 || rank > 7) reject("a NIfTI image has 2 to 7 axes, but its header says {}", rank);
  for (size_t axis = 0; std::cmp_less(axis, rank); ++axis) {
    const int64_t size = fields.at<Size>(offsets.sizes, axis + 1);
    if (size < 1) reject_damaged(text("its header gives an axis the size {}", size));
    if (axis < header.sizes.size()) {
      header.sizes[axis] = size;
    } else if (size > 1) {
      reject("a NIfTI image with more than five axes is not supported");
    }
  }
  header.type = fields.at<int16_t>(offsets.type);
  if (const double slope = fields.at<Real>(offsets.slope); std::isfinite(slope) && slope != 0) {
    header.slope = slope;
    header.intercept = fields.at<Real>(offsets.slope, 1);
    if (!std::isfinite(header.intercept)) reject_damaged("its scaling is not finite");
  }
  ScanPlace& place = header.place;
  place.quaternion_code = fields.at<Code>(offsets.codes);
  place.matrix_code = fields.at<Code>(offsets.codes, 1);
  place.handedness = fields.at<Real>(offsets.steps) < 0 ? -1 : 1;
  place.time_step = fields.at<Real>(offsets.steps, 4);
  for (size_t i = 0; i < 3; ++i) {
    place.steps[i] = fields.at<Real>(offsets.steps, i + 1);
    place.quaternion[i] = fields.at<Real>(offsets.quaternion, i);
    place.offset[i] = fields.at<Real>(offsets.quaternion, 3 + i);
    for (size_t j = 0; j < 4; ++j)
      place.matrix[i][j] = fields.at<Real>(offsets.quaternion, 6 + (4 * i) + j);
  }
}

}  // namespace

bool NiftiHeader::starts(std::string_view bytes) {
  return bytes.size() >= sizeof(int32_t) &&
         std::ranges::any_of(std::array{false, true}, [&](bool is_swapped) {
           return is_a_headers_length(FieldReader(bytes, is_swapped).at<int32_t>(0));
         });
}

NiftiHeader NiftiHeader::parse(std::string_view bytes) {
  NiftiHeader header{.is_swapped = !is_a_headers_length(FieldReader(bytes, false).at<int32_t>(0))};
  const FieldReader fields(bytes, header.is_swapped);
  const bool is_first_version = fields.at<int32_t>(0) == kVersion1.length;
  const NiftiOffsets& offsets = is_first_version ? kVersion1 : kVersion2;
  if (std::ssize(bytes) < offsets.length) reject_damaged("it ends inside its NIfTI header");
  if (!bytes.substr(offsets.magic).starts_with("n+"))
    reject("it is the header of a pair of .hdr and .img files; save the scan as one .nii file");
  if (is_first_version) {
    read_fields<int16_t, int16_t, float>(fields, offsets, header);
    const auto first_voxel = fields.at<float>(offsets.first_voxel);
    if (!(std::abs(first_voxel) < 0x1p31F)) reject_damaged("its voxels start nowhere");
    header.first_voxel = static_cast<int64_t>(first_voxel);
    header.place.units = fields.at<uint8_t>(offsets.units);
  } else {
    read_fields<int64_t, int32_t, double>(fields, offsets, header);
    header.first_voxel = fields.at<int64_t>(offsets.first_voxel);
    header.place.units = fields.at<int32_t>(offsets.units);
  }
  // Four bytes after the header say whether it has extensions.
  header.first_voxel = std::max<int64_t>(header.first_voxel, offsets.length + 4);
  return header;
}

std::string NiftiHeader::serialise() const {
  constexpr size_t kIntent = 68;
  constexpr int16_t kLabels = 1002;
  std::string bytes(kVersion1.length + 4, '\0');
  const auto put = [&]<class T>(size_t offset, size_t index, T value) {
    std::memcpy(&bytes[offset + (index * sizeof value)], &value, sizeof value);
  };
  const auto put_short = [&](size_t offset, size_t index, int64_t value) {
    put(offset, index, static_cast<int16_t>(value));
  };
  const auto put_real = [&](size_t offset, size_t index, double value) {
    put(offset, index, static_cast<float>(value));
  };
  put(0, 0, kVersion1.length);
  bytes.replace(kVersion1.magic, 3, "n+1");
  put_short(kVersion1.sizes, 0, sizes[4] > 1 ? 5 : 3 + std::min<int64_t>(sizes[3] - 1, 1));
  for (size_t axis = 0; axis < 7; ++axis) {
    put_short(kVersion1.sizes, axis + 1, axis < sizes.size() ? sizes[axis] : 1);
    put_real(kVersion1.steps, axis + 1, axis < 3 ? place.steps[axis] : 1);
  }
  put_real(kVersion1.steps, 0, place.handedness);
  if (place.time_step > 0) put_real(kVersion1.steps, 4, place.time_step);
  put_short(kIntent, 0, holds_labels ? kLabels : 0);
  put_short(kVersion1.type, 0, type);
  put_short(kVersion1.type, 1, type == kFloat32 ? 32 : type == kUInt16 ? 16 : 8);
  put_real(kVersion1.first_voxel, 0, static_cast<double>(bytes.size()));
  put_real(kVersion1.slope, 0, slope);
  put_real(kVersion1.slope, 1, intercept);
  put(kVersion1.units, 0, static_cast<uint8_t>(place.units));
  put_short(kVersion1.codes, 0, place.quaternion_code);
  put_short(kVersion1.codes, 1, place.matrix_code);
  for (size_t i = 0; i < 3; ++i) {
    put_real(kVersion1.quaternion, i, place.quaternion[i]);
    put_real(kVersion1.quaternion, 3 + i, place.offset[i]);
    for (size_t j = 0; j < 4; ++j)
      put_real(kVersion1.quaternion, 6 + (4 * i) + j, place.matrix[i][j]);
  }
  return bytes;
}

// A scan that names no unit is in millimetres, as every viewer assumes.
Spacing spacing_of(const ScanPlace& place) {
  constexpr std::array<double, 8> kMicrometres = {1e3, 1e6, 1e3, 1};
  constexpr std::array<double, 8> kSecondsEach = {0, 1, 1e-3, 1e-6};
  const auto positive = [](double x) { return std::isfinite(x) ? std::abs(x) : 0; };
  Spacing spacing{.seconds = positive(place.time_step) * kSecondsEach[(place.units >> 3) & 7]};
  for (size_t i = 0; i < 3; ++i)
    spacing.size[i] = positive(place.steps[i]) * kMicrometres[place.units & kSpaceUnits];
  return spacing;
}

ScanPlace scan_place_of(const Spacing& spacing) {
  constexpr int kAligned = 2;
  const bool has_unit = spacing.is_in_micrometres && spacing.size[0] > 0;
  const double unit = has_unit ? 1e3 : 1;
  ScanPlace place{.matrix_code = kAligned,
                  .time_step = spacing.seconds,
                  .units = (has_unit ? kMillimetres : 0) | (spacing.seconds > 0 ? kSeconds : 0)};
  for (size_t i = 0; i < 3; ++i) {
    place.matrix[i][i] = place.steps[i] = spacing.size[i] > 0 ? spacing.size[i] / unit : 1;
    place.matrix[i][3] = spacing.origin[i] / unit;
  }
  return place;
}

}  // namespace convserve
