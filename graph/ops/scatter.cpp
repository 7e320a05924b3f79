#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/layout.h"
#include "graph/ops/host.h"

namespace convserve {
namespace {

// The blocks of x that the last axis of the indices names.
struct Blocks {
  // Of all of them together.
  Shape shape;
  // These count elements.
  int64_t size = 0;
  std::vector<int64_t> offsets;

  Blocks(const Arguments& inputs, int64_t batch_axes) : shape(inputs.shape(1)) {
    const Shape& x = inputs.shape(0);
    if (is_floating(inputs.dtype(1)) || batch_axes < 0 || batch_axes >= std::ssize(shape) ||
        shape.back() < 1 || shape.back() > std::ssize(x) - batch_axes ||
        !std::equal(x.begin(), x.begin() + batch_axes, shape.begin())) {
      reject("the indices {} do not suit the input {}", format_type(inputs.type(1)),
             format_shape(x));
    }
    const int64_t depth = shape.back();
    shape.pop_back();
    const int64_t count = element_count(shape);
    const int64_t in_a_batch = element_count({shape.begin() + batch_axes, shape.end()});
    const Shape block(x.begin() + batch_axes + depth, x.end());
    shape.append_range(block);
    size = element_count(block);

    const Index indices = inputs.integers(1);
    for (int64_t i = 0; i < count; ++i) {
      int64_t number = i / in_a_batch;
      for (int64_t axis = 0; axis < depth; ++axis) {
        const int64_t length = x[batch_axes + axis];
        const int64_t position = normalize_index(indices[(i * depth) + axis], length);
        number = (number * length) + position;
      }
      offsets.push_back(number * size);
    }
  }
};

template <class T>
T combined(ScatterRule rule, T held, T update) {
  // Integers wrap.
  using Number = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  const bool is_nan = std::isnan(static_cast<double>(update));
  switch (rule) {
    case ScatterRule::Add: return static_cast<T>(Number(held) + Number(update));
    case ScatterRule::Mul: return static_cast<T>(Number(held) * Number(update));
    case ScatterRule::Min: return update < held || is_nan ? update : held;
    case ScatterRule::Max: return update > held || is_nan ? update : held;
    default: return update;
  }
}

// A copy of input 0, changed by `for_each_target(put)`. That calls `put(offset)` for each of input
// 2's elements in turn.
template <class ForEachTarget>
Tensor scattered(const Arguments& inputs, ScatterRule rule, const ForEachTarget& for_each_target) {
  inputs.require_same_dtype(0, 2);
  Tensor result(inputs.type(0));
  std::ranges::copy_n(inputs.value(0).data(), result.type().bytes(), result.data());
  const bool is_either = result.dtype() == DType::Bool && rule == ScatterRule::Add;
  visit_dtype(result.dtype(), [&]<class T>(std::type_identity<T>) {
    T* const targets = result.elements<T>().data();
    const T* update = inputs.value(2).elements<T>().data();
    if (rule == ScatterRule::Replace) {
      for_each_target([&](int64_t offset) { targets[offset] = *update++; });
      return;
    }
    for_each_target([&](int64_t offset) {
      targets[offset] = combined(is_either ? ScatterRule::Max : rule, targets[offset], *update++);
    });
  });
  return result;
}

}  // namespace

TensorType GatherND::resolve(const Arguments& inputs) {
  const Blocks blocks(inputs, batch_axes);
  result = allocate_result({inputs.dtype(0), blocks.shape});
  const int64_t width = size_of(result.dtype());
  std::byte* target = result.data();
  for (const int64_t offset : blocks.offsets) {
    target = std::copy_n(inputs.value(0).data() + (offset * width), blocks.size * width, target);
  }
  return result.type();
}

TensorType ScatterND::resolve(const Arguments& inputs) {
  const Blocks blocks(inputs, 0);
  inputs.require_shape(2, blocks.shape, "updates");
  result = scattered(inputs, rule, [&](const auto& put) {
    for (const int64_t offset : blocks.offsets) {
      for (int64_t i = 0; i < blocks.size; ++i) put(offset + i);
    }
  });
  return result.type();
}

TensorType ScatterElements::resolve(const Arguments& inputs) {
  axis = static_cast<int64_t>(normalize_axis(axis, inputs.shape(0).size()));
  require_element_indices(inputs, axis);
  inputs.require_shape(2, inputs.shape(1), "updates");
  View view = View::row_major(inputs.type(0));
  const int64_t length = view.whole[axis];
  const int64_t stride = std::exchange(view.strides[axis], 0);
  const Tensor indices = inputs.value(1).converted(DType::Int64);
  // The last axes make one run for as long as the indices cover them.
  Box runs = whole_box(indices.shape());
  int64_t run = 1;
  for (int64_t i = std::ssize(runs) - 1; i > axis && view.strides[i] == run; --i) {
    run *= runs[i].size();
    runs[i] = {0, 1};
  }
  result = scattered(inputs, rule, [&](const auto& put) {
    const int64_t* index = indices.elements<int64_t>().data();
    for_each_index(runs, [&](const Index& start) {
      const int64_t first = view.offset_of(start);
      for (int64_t i = 0; i < run; ++i, ++index) {
        const bool is_plain = *index >= 0 && *index < length;
        put(first + i + ((is_plain ? *index : normalize_index(*index, length)) * stride));
      }
    });
  });
  return result.type();
}

}  // namespace convserve
