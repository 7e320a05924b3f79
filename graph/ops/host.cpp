#include "graph/ops/host.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "graph/layout.h"

namespace convserve {
namespace {

// For a result that may be far larger than the inputs.
Tensor allocate(const TensorType& type) {
  constexpr int64_t kMostBytes = int64_t{512} << 20;
  if (type.bytes() > kMostBytes) {
    fail(Code::ResourceExhausted, "its result {} is past the limit of {}", format_type(type),
         format_bytes(kMostBytes));
  }
  return Tensor(type);
}

Tensor copy_of(const Tensor& tensor) {
  return Tensor::from_bytes(tensor.type(), std::string(tensor.bytes()));
}

// The blocks of x that the last axis of the indices names.
struct Blocks {
  // Of all of them together.
  Shape shape;
  int64_t block_bytes = 0;
  std::vector<int64_t> byte_offsets;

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
    block_bytes = TensorType{inputs.dtype(0), block}.bytes();

    const Index indices = inputs.integers(1);
    for (int64_t i = 0; i < count; ++i) {
      int64_t number = i / in_a_batch;
      for (int64_t axis = 0; axis < depth; ++axis) {
        const int64_t length = x[batch_axes + axis];
        const int64_t position = normalize_index(indices[(i * depth) + axis], length);
        number = (number * length) + position;
      }
      byte_offsets.push_back(number * block_bytes);
    }
  }
};

}  // namespace

TensorType NonZero::resolve(const Arguments& inputs) {
  const Tensor flags = inputs.value(0).converted(DType::Bool);
  const std::span<const uint8_t> is_set = flags.elements<uint8_t>();
  const int64_t count = flags.size() - std::ranges::count(is_set, 0);
  result = allocate({DType::Int64, {std::ssize(flags.shape()), count}});
  const std::span<int64_t> positions = result.elements<int64_t>();
  size_t element = 0;
  int64_t found = 0;
  for_each_index(whole_box(flags.shape()), [&](const Index& index) {
    if (is_set[element++] == 0) return;
    for (int64_t axis = 0; axis < std::ssize(index); ++axis) {
      positions[(axis * count) + found] = index[axis];
    }
    ++found;
  });
  return result.type();
}

TensorType GatherND::resolve(const Arguments& inputs) {
  const Blocks blocks(inputs, batch_axes);
  result = allocate({inputs.dtype(0), blocks.shape});
  std::byte* target = result.data();
  for (const int64_t offset : blocks.byte_offsets) {
    target = std::copy_n(inputs.value(0).data() + offset, blocks.block_bytes, target);
  }
  return result.type();
}

TensorType ScatterND::resolve(const Arguments& inputs) {
  const Blocks blocks(inputs, 0);
  inputs.require_same_dtype(0, 2);
  inputs.require_shape(2, blocks.shape, "updates");
  result = copy_of(inputs.value(0));
  const std::byte* update = inputs.value(2).data();
  for (const int64_t offset : blocks.byte_offsets) {
    std::copy_n(update, blocks.block_bytes, result.data() + offset);
    update += blocks.block_bytes;
  }
  return result.type();
}

TensorType ScatterElements::resolve(const Arguments& inputs) {
  axis = static_cast<int64_t>(normalize_axis(axis, inputs.shape(0).size()));
  require_element_indices(inputs, axis);
  inputs.require_same_dtype(0, 2);
  inputs.require_shape(2, inputs.shape(1), "updates");
  result = copy_of(inputs.value(0));
  const View view = View::row_major(result.type());
  const int64_t width = size_of(view.dtype);
  const Index indices = inputs.integers(1);
  int64_t element = 0;
  for_each_index(whole_box(inputs.shape(1)), [&](Index index) {
    index[axis] = normalize_index(indices[element], view.whole[axis]);
    std::copy_n(inputs.value(2).data() + (element++ * width), width,
                result.data() + (view.offset_of(index) * width));
  });
  return result.type();
}

TensorType CumSum::resolve(const Arguments& inputs) {
  const TensorType& type = inputs.type(0);
  if (inputs.value(1).size() != 1) reject("the axis must be one number");
  const size_t axis = normalize_axis(inputs.integers(1)[0], type.shape.size());
  const View view = View::row_major(type);
  const int64_t length = type.shape[axis];
  const auto summed = [&](auto values, const auto& add) {
    Box starts = view.region;
    starts[axis].end = std::min<int64_t>(length, 1);
    for_each_index(starts, [&](const Index& start) {
      typename decltype(values)::value_type total = 0;
      for (int64_t i = 0; i < length; ++i) {
        const int64_t position = reverse ? length - 1 - i : i;
        auto& value = values[view.offset_of(start) + (position * view.strides[axis])];
        const auto before = std::exchange(total, add(total, value));
        value = exclusive ? before : total;
      }
    });
    return values;
  };
  const auto add_wrapping = [](uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); };
  result = is_floating(type.dtype)
               ? Tensor::from_reals(type, summed(inputs.reals(0), std::plus{}))
               : Tensor::from_integers(type, summed(inputs.integers(0), add_wrapping));
  return type;
}

}  // namespace convserve
