#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "graph/dtype_enum.h"

namespace convserve {

using Half = _Float16;

// Calls `function` with a std::type_identity of the element type. A bool is held as a byte, so
// that a client's stray bit pattern is never undefined behaviour.
template <class Function>
decltype(auto) visit_dtype(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::Float32: return function(std::type_identity<float>{});
    case DType::Float16: return function(std::type_identity<Half>{});
    case DType::BFloat16: return function(std::type_identity<__bf16>{});
    case DType::Float64: return function(std::type_identity<double>{});
    case DType::Int64: return function(std::type_identity<int64_t>{});
    case DType::Int32: return function(std::type_identity<int32_t>{});
    case DType::Int8: return function(std::type_identity<int8_t>{});
    case DType::UInt16: return function(std::type_identity<uint16_t>{});
    case DType::UInt8:
    case DType::Bool: return function(std::type_identity<uint8_t>{});
  }
  std::unreachable();
}

int64_t size_of(DType dtype);
bool is_floating(DType dtype);
inline bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }
// Whether it is floating, and float32 holds each of its values.
bool fits_float32(DType dtype);
std::string_view name_of(DType dtype);

// One element, converted as a cast does: a bool is 0 or 1, and integers wrap.
double load_real(DType dtype, const void* element);
int64_t load_integer(DType dtype, const void* element);
void store_real(DType dtype, void* element, double value);
void store_integer(DType dtype, void* element, int64_t value);

}  // namespace convserve
