#include "graph/dtype.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace convserve {
namespace {

// Converting NaN or an out-of-range value is undefined in C++.
int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  if (value <= -0x1p63) return std::numeric_limits<int64_t>::min();
  return static_cast<int64_t>(value);
}

template <class Result>
Result load(DType dtype, const void* element) {
  const Result value = visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    T stored;
    std::memcpy(&stored, element, sizeof stored);
    return static_cast<Result>(stored);
  });
  return dtype == DType::Bool ? static_cast<Result>(value != 0) : value;
}

template <class Value>
void store(DType dtype, void* element, Value value) {
  if (dtype == DType::Bool) value = static_cast<Value>(value != 0);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    const auto stored = static_cast<T>(value);
    std::memcpy(element, &stored, sizeof stored);
  });
}

}  // namespace

int64_t size_of(DType dtype) {
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) { return int64_t{sizeof(T)}; });
}

bool is_floating(DType dtype) { return dtype == DType::Float64 || fits_float32(dtype); }

bool fits_float32(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16;
}

std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"float32", "float16", "float64", "int64", "int32",
                                 "int8",    "uint8",   "uint16",  "bool",  "bfloat16"};
  return kNames[std::to_underlying(dtype)];
}

double load_real(DType dtype, const void* element) { return load<double>(dtype, element); }

int64_t load_integer(DType dtype, const void* element) {
  return is_floating(dtype) ? truncate(load_real(dtype, element)) : load<int64_t>(dtype, element);
}

void store_real(DType dtype, void* element, double value) {
  if (is_floating(dtype) || dtype == DType::Bool) {
    store(dtype, element, value);
  } else {
    store(dtype, element, truncate(value));
  }
}

void store_integer(DType dtype, void* element, int64_t value) { store(dtype, element, value); }

}  // namespace convserve
