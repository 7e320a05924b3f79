#include "graph/ops/rules.h"

#include "base/error.h"

namespace convserve {

const TensorType& Arguments::type(size_t i) const {
  if (!has(i)) reject("input {} is missing", i);
  return *items_[i].type;
}

const Tensor& Arguments::value(size_t i) const {
  if (!has(i) || items_[i].value == nullptr) {
    fail(Code::Unimplemented, "the value of input {} must be known before the model runs", i);
  }
  return *items_[i].value;
}

std::vector<int64_t> Arguments::integers(size_t i) const {
  return has(i) ? value(i).integers() : std::vector<int64_t>{};
}

std::vector<double> Arguments::reals(size_t i) const {
  return has(i) ? value(i).reals() : std::vector<double>{};
}

void Arguments::require_floating(size_t i) const {
  if (!is_floating(dtype(i))) {
    reject("input {} must be floating-point, but is {}", i, name_of(dtype(i)));
  }
}

void Arguments::require_same_dtype(size_t i, size_t j) const {
  if (dtype(i) != dtype(j)) {
    reject("input {} is {}, but input {} is {}", i, name_of(dtype(i)), j, name_of(dtype(j)));
  }
}

void Arguments::require_rank_at_least(size_t i, size_t rank) const {
  if (shape(i).size() < rank) {
    reject("input {} needs at least {} axes, but is {}", i, rank, format_shape(shape(i)));
  }
}

void Arguments::require_shape(size_t i, const Shape& shape, std::string_view role) const {
  if (this->shape(i) != shape) {
    reject("the {} must be {}, but is {}", role, format_shape(shape), format_shape(this->shape(i)));
  }
}

Box broadcast_footprint(const FootprintQuery& query) {
  Box box = whole_box(query.input_shape);
  const size_t skipped = query.output.size() - box.size();
  for (size_t axis = 0; axis < box.size(); ++axis) {
    if (query.input_shape[axis] != 1) box[axis] = query.output[skipped + axis];
  }
  return box;
}

void require_element_indices(const Arguments& inputs, int64_t axis) {
  const Shape& x = inputs.shape(0);
  const Shape& indices = inputs.shape(1);
  bool fits = indices.size() == x.size() && !is_floating(inputs.dtype(1));
  for (int64_t i = 0; fits && i < std::ssize(x); ++i) fits = i == axis || indices[i] <= x[i];
  if (!fits) {
    reject("the indices {} do not suit the input {}", format_type(inputs.type(1)), format_shape(x));
  }
}

}  // namespace convserve
