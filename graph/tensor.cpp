#include "graph/tensor.h"

#include <sys/mman.h>

#include <new>
#include <utility>

#include "base/error.h"

namespace convserve {
namespace {

constexpr std::align_val_t kCacheLine{64};

template <class Value>
Tensor filled(TensorType type, const std::vector<Value>& values,
              void (*store)(DType, void*, Value)) {
  if (std::cmp_not_equal(values.size(), element_count(type.shape))) {
    reject("{} needs {} values, but {} came", format_type(type), element_count(type.shape),
           values.size());
  }
  Tensor tensor(std::move(type));
  const int64_t width = size_of(tensor.dtype());
  for (size_t i = 0; i < values.size(); ++i) {
    store(tensor.dtype(), tensor.data() + (i * width), values[i]);
  }
  return tensor;
}

template <class Value>
std::vector<Value> values_of(const Tensor& tensor, Value (*load)(DType, const void*)) {
  std::vector<Value> values(tensor.size());
  const int64_t width = size_of(tensor.dtype());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = load(tensor.dtype(), tensor.data() + (i * width));
  }
  return values;
}

}  // namespace

std::string format_type(const TensorType& type) {
  return text("{} {}", name_of(type.dtype), format_shape(type.shape));
}

void require_byte_count(const TensorType& type, size_t bytes) {
  if (std::cmp_not_equal(bytes, type.bytes())) {
    reject("{} needs {} bytes, but {} came", format_type(type), type.bytes(), bytes);
  }
}

Tensor::Tensor(TensorType type)
    : type_(std::move(type)),
      data_(static_cast<std::byte*>(::operator new(type_.bytes(), kCacheLine)),
            [](std::byte* data) { ::operator delete(data, kCacheLine); }) {
  // malloc maps one this large afresh, and faulting it in by small pages takes longer than filling
  // it.
  constexpr int64_t kMappedAfresh = int64_t{32} << 20;
  constexpr uintptr_t kPage = 4096;
  if (type_.bytes() < kMappedAfresh) return;
  madvise(data() - (reinterpret_cast<uintptr_t>(data()) % kPage), type_.bytes(), MADV_HUGEPAGE);
}

Tensor::Tensor(TensorType type, const std::shared_ptr<const void>& owner, const void* data)
    : type_(std::move(type)), data_(owner, static_cast<std::byte*>(const_cast<void*>(data))) {}

Tensor Tensor::from_bytes(TensorType type, std::string bytes) {
  require_byte_count(type, bytes.size());
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {std::move(type), owner, owner->data()};
}

Tensor Tensor::from_reals(TensorType type, const std::vector<double>& values) {
  return filled(std::move(type), values, store_real);
}

Tensor Tensor::from_integers(TensorType type, const std::vector<int64_t>& values) {
  return filled(std::move(type), values, store_integer);
}

std::string_view Tensor::bytes() const {
  return {reinterpret_cast<const char*>(data()), static_cast<size_t>(type_.bytes())};
}

std::vector<double> Tensor::reals() const { return values_of(*this, load_real); }

std::vector<int64_t> Tensor::integers() const { return values_of(*this, load_integer); }

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    reject("cannot reshape {} to {}", format_shape(type_.shape), format_shape(shape));
  }
  Tensor result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  return is_floating(type_.dtype) ? from_reals({dtype, shape()}, reals())
                                  : from_integers({dtype, shape()}, integers());
}

}  // namespace convserve
