#pragma once

#include <gdal.h>

#include <cmath>

#include "graph/dtype_enum.h"

namespace convserve::gdal {

// For the three types that an image's samples can have.
inline GDALDataType data_type_of(DType samples) {
  if (samples == DType::Float32) return GDT_Float32;
  return samples == DType::UInt16 ? GDT_UInt16 : GDT_Byte;
}

inline double white_of(GDALDataType type, const char* stated_bits = nullptr) {
  if (GDALDataTypeIsFloating(type) != 0) return 1;
  const int bits = stated_bits != nullptr ? static_cast<int>(CPLAtoGIntBig(stated_bits))
                                          : GDALGetDataTypeSizeBits(type);
  return std::ldexp(1, bits - (GDALDataTypeIsSigned(type) != 0 ? 1 : 0)) - 1;
}

}  // namespace convserve::gdal
