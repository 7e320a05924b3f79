#pragma once

#include <cstdint>

// Apart from its functions, so that GPU kernels can include it.
namespace convserve {

enum class DType : uint8_t {
  Float32,
  Float16,
  Float64,
  Int64,
  Int32,
  Int8,
  UInt8,
  UInt16,
  Bool,
  // Only inside a plan, never in a model or a request.
  BFloat16,
};

}  // namespace convserve
