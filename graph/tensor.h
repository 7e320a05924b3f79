#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/dtype.h"
#include "graph/shape.h"

namespace convserve {

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  auto operator<=>(const TensorType&) const = default;
};

// For example "float32 [1,3,224,224]".
std::string format_type(const TensorType& type);

// A dense row-major tensor in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  // The elements start uninitialised.
  explicit Tensor(TensorType type);
  // Uses `data` in place, for as long as `owner` lives.
  Tensor(TensorType type, const std::shared_ptr<const void>& owner, const void* data);

  // Takes over `bytes`, refusing a length that does not match the type.
  static Tensor from_bytes(TensorType type, std::string bytes);
  static Tensor from_reals(TensorType type, const std::vector<double>& values);
  static Tensor from_integers(TensorType type, const std::vector<int64_t>& values);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return element_count(type_.shape); }

  const std::byte* data() const { return data_.get(); }
  std::byte* data() { return data_.get(); }
  std::string_view bytes() const;

  template <class T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(data()), static_cast<size_t>(size())};
  }
  template <class T>
  std::span<T> elements() {
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(size())};
  }

  std::vector<double> reals() const;
  std::vector<int64_t> integers() const;

  Tensor reshaped(Shape shape) const;
  Tensor converted(DType dtype) const;

 private:
  TensorType type_{.dtype = DType::Float32, .shape = {0}};
  std::shared_ptr<std::byte> data_;
};

void require_byte_count(const TensorType& type, size_t bytes);

}  // namespace convserve
