#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "graph/dtype_enum.h"
#include "graph/host_device.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

// A functor is a plain struct with items() and an operator() that does one of them, independently
// of the others. A GPU gives each item a thread; the tests call the same code in a loop.
namespace convserve::cuda {

// What a functor can find wrong with its data. It writes this to an int32 that the stream looks at.
enum class Fault : uint8_t { None, DivisionByZero, IndexOutOfRange };

constexpr int kMostAxes = 16;

CONVSERVE_HOST_DEVICE inline bool is_real(DType element) {
  return element <= DType::Float64 || element == DType::BFloat16;
}

CONVSERVE_HOST_DEVICE inline int64_t width_of(DType element) {
  if (element == DType::Float32 || element == DType::Int32) return 4;
  if (element == DType::Float64 || element == DType::Int64) return 8;
  const bool is_byte = element == DType::Int8 || element == DType::UInt8 || element == DType::Bool;
  return is_byte ? 1 : 2;
}

template <class T>
CONVSERVE_HOST_DEVICE T& at(std::byte* data, int64_t index) {
  return reinterpret_cast<T*>(data)[index];
}

#ifdef __CUDACC__
CONVSERVE_HOST_DEVICE inline float from_float16(uint16_t bits) { return __ushort_as_half(bits); }
CONVSERVE_HOST_DEVICE inline uint16_t to_float16(float value) { return __half_as_ushort(value); }
#else
inline float from_float16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline uint16_t to_float16(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}
#endif

// bfloat16 is the upper half of a float32.
CONVSERVE_HOST_DEVICE inline float from_bfloat16(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16U;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

CONVSERVE_HOST_DEVICE inline uint16_t to_bfloat16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  if (std::isnan(value)) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

template <class Real>
CONVSERVE_HOST_DEVICE int64_t truncated(Real value) {
  if (std::isnan(value)) return 0;
  if (value >= Real{0x1p63}) return INT64_MAX;
  return value <= Real{-0x1p63} ? INT64_MIN : static_cast<int64_t>(value);
}

// A tensor's elements. Conversions are those of a Cast: a bool is 0 or 1, and integers wrap.
struct Elements {
  std::byte* data = nullptr;
  DType element = DType::Float32;

  // For an integer or a bool.
  CONVSERVE_HOST_DEVICE int64_t integer(int64_t index) const {
    switch (element) {
      case DType::Int64: return at<int64_t>(data, index);
      case DType::Int32: return at<int32_t>(data, index);
      case DType::Int8: return at<int8_t>(data, index);
      case DType::UInt16: return at<uint16_t>(data, index);
      case DType::Bool: return at<uint8_t>(data, index) != 0 ? 1 : 0;
      default: return at<uint8_t>(data, index);
    }
  }

  template <class Real>
  CONVSERVE_HOST_DEVICE Real real(int64_t index) const {
    switch (element) {
      case DType::Float32: return at<float>(data, index);
      case DType::Float16: return from_float16(at<uint16_t>(data, index));
      case DType::BFloat16: return from_bfloat16(at<uint16_t>(data, index));
      case DType::Float64: return static_cast<Real>(at<double>(data, index));
      default: return static_cast<Real>(integer(index));
    }
  }

  CONVSERVE_HOST_DEVICE void set_integer(int64_t index, int64_t value) const {
    switch (element) {
      case DType::Int64: at<int64_t>(data, index) = value; break;
      case DType::Int32: at<int32_t>(data, index) = static_cast<int32_t>(value); break;
      case DType::UInt16: at<uint16_t>(data, index) = static_cast<uint16_t>(value); break;
      case DType::Bool: at<uint8_t>(data, index) = value != 0 ? 1 : 0; break;
      default: at<uint8_t>(data, index) = static_cast<uint8_t>(value);
    }
  }

  template <class Real>
  CONVSERVE_HOST_DEVICE void set_real(int64_t index, Real value) const {
    const auto single = static_cast<float>(value);
    switch (element) {
      case DType::Float32: at<float>(data, index) = single; break;
      case DType::Float16: at<uint16_t>(data, index) = to_float16(single); break;
      case DType::BFloat16: at<uint16_t>(data, index) = to_bfloat16(single); break;
      case DType::Float64: at<double>(data, index) = value; break;
      case DType::Bool: set_integer(index, value != 0 ? 1 : 0); break;
      default: set_integer(index, truncated(value));
    }
  }
};

// What one thread moves in one access.
constexpr int kLanes = 4;
template <class T>
struct alignas(kLanes * sizeof(T)) Pack {
  std::array<T, kLanes> values;
};
using Lanes = Pack<float>;

// The lanes from `index` on, if they are of this kind and can be moved together.
template <class T>
CONVSERVE_HOST_DEVICE Pack<T>* pack_at(const Elements& elements, DType kind, int64_t index,
                                       int64_t step, int lanes) {
  if (lanes != kLanes || step != 1 || elements.element != kind) return nullptr;
  std::byte* first = elements.data + (index * int64_t{sizeof(T)});
  const bool is_aligned = reinterpret_cast<uintptr_t>(first) % sizeof(Pack<T>) == 0;
  return is_aligned ? reinterpret_cast<Pack<T>*>(first) : nullptr;
}

template <class To, class From, class Convert>
CONVSERVE_HOST_DEVICE Pack<To> converted(Pack<From> from, Convert convert) {
  Pack<To> result{};
  for (int i = 0; i < kLanes; ++i) result.values[i] = convert(from.values[i]);
  return result;
}

// With one lane, each holds the same element.
CONVSERVE_HOST_DEVICE inline Lanes load_lanes(const Elements& from, int64_t index, int64_t step,
                                              int lanes) {
  if (const auto* pack = pack_at<float>(from, DType::Float32, index, step, lanes)) return *pack;
  if (const auto* pack = pack_at<uint16_t>(from, DType::Float16, index, step, lanes)) {
    return converted<float>(*pack, [](uint16_t x) { return from_float16(x); });
  }
  if (const auto* pack = pack_at<uint16_t>(from, DType::BFloat16, index, step, lanes)) {
    return converted<float>(*pack, [](uint16_t x) { return from_bfloat16(x); });
  }
  if (const auto* pack = pack_at<uint8_t>(from, DType::UInt8, index, step, lanes)) {
    return converted<float>(*pack, [](uint8_t x) { return static_cast<float>(x); });
  }
  Lanes result{};
  for (int i = 0; i < kLanes; ++i) {
    result.values[i] = i < lanes ? from.real<float>(index + (i * step)) : result.values[0];
  }
  return result;
}

CONVSERVE_HOST_DEVICE inline void store_lanes(const Elements& to, int64_t index, int64_t step,
                                              int lanes, const Lanes& values) {
  if (auto* floats = pack_at<float>(to, DType::Float32, index, step, lanes)) {
    *floats = values;
  } else if (auto* halves = pack_at<uint16_t>(to, DType::Float16, index, step, lanes)) {
    *halves = converted<uint16_t>(values, [](float x) { return to_float16(x); });
  } else if (auto* uppers = pack_at<uint16_t>(to, DType::BFloat16, index, step, lanes)) {
    *uppers = converted<uint16_t>(values, [](float x) { return to_bfloat16(x); });
  } else {
    for (int i = 0; i < kLanes; ++i) {
      if (i < lanes) to.set_real(index + (i * step), values.values[i]);
    }
  }
}

CONVSERVE_HOST_DEVICE inline void copy_unit(const std::byte* from, std::byte* to, int64_t bytes) {
  auto* source = const_cast<std::byte*>(from);
  switch (bytes) {
    case 1: *to = *from; break;
    case 2: at<uint16_t>(to, 0) = at<uint16_t>(source, 0); break;
    case 4: at<uint32_t>(to, 0) = at<uint32_t>(source, 0); break;
    case 8: at<uint64_t>(to, 0) = at<uint64_t>(source, 0); break;
    default: at<Lanes>(to, 0) = at<Lanes>(source, 0);
  }
}

// Innermost first.
using Steps = std::array<int64_t, kMostAxes>;

// The positions that a functor visits. Neighbouring items are neighbours on the first axis, which
// is the output's innermost, so that a warp's accesses coalesce.
struct Grid {
  int rank = 1;
  Steps sizes = {1};

  CONVSERVE_HOST_DEVICE int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= sizes[axis];
    return product;
  }

  CONVSERVE_HOST_DEVICE int64_t offset(int64_t position, const Steps& steps) const {
    int64_t sum = 0;
    for (int axis = 0; axis + 1 < rank; ++axis) {
      const int64_t outer = position / sizes[axis];
      sum += (position - (outer * sizes[axis])) * steps[axis];
      position = outer;
    }
    return sum + (position * steps[rank - 1]);
  }
};

// Elements as a grid walks them.
struct Walk : Elements {
  Steps steps{};
};

}  // namespace convserve::cuda
