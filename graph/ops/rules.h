#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/shape.h"
#include "graph/tensor.h"

// An operator is a struct of typed attributes that has one output, and these members:
//
//   kName         What messages call it.
//   kDataInputs   If present, the inputs from this index on are parameters: their values must be
//                 known when planning, and resolve() moves them into attributes.
//   resolve()     Checks the inputs, makes every attribute explicit and returns the output's type.
//   lowered()     If present, the operator that takes its place once it is resolved.
//   footprint()   Once resolved: the box of one input that a box of the output reads.
//   shift()       Beside each footprint: where the output's grid starts on an input's.

namespace convserve {

// What is known of a node's inputs when it is resolved.
class Arguments {
 public:
  void add(const TensorType& type, const Tensor* value) { items_.push_back({&type, value}); }
  void add_absent() { items_.emplace_back(); }

  size_t size() const { return items_.size(); }
  bool has(size_t i) const { return i < items_.size() && items_[i].type != nullptr; }
  const TensorType& type(size_t i) const;
  const Shape& shape(size_t i) const { return type(i).shape; }
  DType dtype(size_t i) const { return type(i).dtype; }
  const Tensor& value(size_t i) const;
  // Empty for an absent input.
  std::vector<int64_t> integers(size_t i) const;
  std::vector<double> reals(size_t i) const;

  void require_floating(size_t i) const;
  void require_same_dtype(size_t i, size_t j) const;
  void require_rank_at_least(size_t i, size_t rank) const;
  void require_shape(size_t i, const Shape& shape, std::string_view role) const;

 private:
  struct Item {
    const TensorType* type = nullptr;
    const Tensor* value = nullptr;
  };
  std::vector<Item> items_;
};

struct FootprintQuery {
  size_t input;
  const Shape& input_shape;
  const Shape& output_shape;
  // Not empty.
  const Box& output;
};

// Names an input's axis, and one of the output's that follows the same side of the image.
struct ShiftQuery {
  size_t input;
  size_t input_axis;
  const Shape& input_shape;
  const Shape& output_shape;
};

// How far the edge of the output's first position lies past that of the input's, in the input's
// positions. None if the output's positions do not run evenly along the input's, as after a flip.
using Shift = std::optional<double>;

// The footprint of an input that is broadcast against the output.
Box broadcast_footprint(const FootprintQuery& query);

// Input 1 holds positions on one axis of input 0, and lies within it on the others.
void require_element_indices(const Arguments& inputs, int64_t axis);

template <class... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};

}  // namespace convserve
