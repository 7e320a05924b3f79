#pragma once

#include <array>
#include <vector>

#include "imaging/tiff_file.h"

class GDALRasterBand;

namespace convserve::gdal {

// GDAL gives a file's stored values. This says what they mean, and unless the model takes them raw,
// turns them into levels in which 0 is black: through the colour table, inverted where 0 is white,
// and stretched to 8 bits where there are fewer.
class Shading {
 public:
  Shading() = default;
  // `tiff` is null for another format.
  Shading(const std::vector<GDALRasterBand*>& bands, const TiffDirectory* tiff,
          const DecodeOptions& options);

  DType stored_dtype() const { return stored_.dtype; }
  const PixelFormat& format() const { return shown_; }
  // For [rows, width, channels]. It may change them in place.
  Tensor apply(Tensor stored) const;

 private:
  void take_table(GDALRasterBand& band);
  Tensor look_up(const Tensor& stored) const;

  PixelFormat stored_;
  PixelFormat shown_;
  // Empty, or an entry for every stored value.
  std::vector<std::array<uint8_t, 3>> table_;
  bool inverts_ = false;
};

}  // namespace convserve::gdal
