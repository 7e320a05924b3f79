#pragma once

#include <gdal.h>

#include "graph/dtype_enum.h"

namespace convserve::gdal {

// For the three types that an image's samples can have.
inline GDALDataType data_type_of(DType samples) {
  if (samples == DType::Float32) return GDT_Float32;
  return samples == DType::UInt16 ? GDT_UInt16 : GDT_Byte;
}

}  // namespace convserve::gdal
