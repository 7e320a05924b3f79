#include "graph/ops/host.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "graph/layout.h"

namespace convserve {

Tensor allocate_result(const TensorType& type) {
  constexpr int64_t kMostBytes = int64_t{512} << 20;
  if (type.bytes() > kMostBytes) {
    fail(Code::ResourceExhausted, "its result {} is past the limit of {}", format_type(type),
         format_bytes(kMostBytes));
  }
  return Tensor(type);
}

TensorType NonZero::resolve(const Arguments& inputs) {
  const Tensor flags = inputs.value(0).converted(DType::Bool);
  const std::span<const uint8_t> is_set = flags.elements<uint8_t>();
  const int64_t count = flags.size() - std::ranges::count(is_set, 0);
  result = allocate_result({DType::Int64, {std::ssize(flags.shape()), count}});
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

TensorType Accumulate::resolve(const Arguments& inputs) {
  const TensorType& type = inputs.type(0);
  if (inputs.value(1).size() != 1) reject("the axis must be one number");
  const size_t axis = normalize_axis(inputs.integers(1)[0], type.shape.size());
  const View view = View::row_major(type);
  const int64_t length = type.shape[axis];
  const auto accumulated = [&](auto values, const auto& combine) {
    Box starts = view.region;
    starts[axis].end = std::min<int64_t>(length, 1);
    for_each_index(starts, [&](const Index& start) {
      typename decltype(values)::value_type total = multiplies ? 1 : 0;
      for (int64_t i = 0; i < length; ++i) {
        const int64_t position = reverse ? length - 1 - i : i;
        auto& value = values[view.offset_of(start) + (position * view.strides[axis])];
        const auto before = std::exchange(total, combine(total, value));
        value = exclusive ? before : total;
      }
    });
    return values;
  };
  const auto on_reals = [&](double a, double b) { return multiplies ? a * b : a + b; };
  const auto wrapping = [&](uint64_t a, uint64_t b) {
    return static_cast<int64_t>(multiplies ? a * b : a + b);
  };
  result = is_floating(type.dtype)
               ? Tensor::from_reals(type, accumulated(inputs.reals(0), on_reals))
               : Tensor::from_integers(type, accumulated(inputs.integers(0), wrapping));
  return type;
}

TensorType JoinSequence::resolve(const Arguments& inputs) {
  const Index table = inputs.integers(1);
  if (table.empty()) reject("the sequence is empty");
  const size_t along = normalize_axis(axis, table[0] + (adds_axis ? 1 : 0));
  Shape joined;
  Index lengths;
  for (auto row = table.begin(); row != table.end(); row += kRowLength) {
    Shape shape(row + 1, row + 1 + *row);
    if (*row != table[0]) reject("its tensors have {} and {} axes", table[0], *row);
    if (adds_axis) shape.insert(shape.begin() + std::ptrdiff_t(along), 1);
    lengths.push_back(std::exchange(shape[along], 0));
    if (lengths.size() > 1 && shape != joined) reject("its tensors' shapes do not match");
    joined = std::move(shape);
  }
  const int64_t total = joined[along] = std::ranges::fold_left(lengths, 0, checked_add);
  result = Tensor({inputs.dtype(0), joined});
  if (result.size() == 0) return result.type();
  const int64_t outer = element_count({joined.begin(), joined.begin() + std::ptrdiff_t(along)});
  const int64_t step = result.type().bytes() / outer / total;
  const std::byte* source = inputs.value(0).data();
  for (int64_t start = 0; const int64_t length : lengths) {
    for (int64_t i = 0; i < outer; ++i, source += length * step) {
      std::copy_n(source, length * step, result.data() + (((i * total) + start) * step));
    }
    start += length;
  }
  return result.type();
}

TensorType MaxPoolIndices::resolve(const Arguments& inputs) {
  result = allocate_result({DType::Int64, pool.resolve(inputs).shape});
  const Window& window = pool.window;
  const Tensor x = inputs.value(0).converted(DType::Float32);
  const std::span<const float> values = x.elements<float>();
  const View rows = View::row_major(x.type());
  AxisOrder order = row_major_order(rows.rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  const View numbering = View::dense(x.type(), order);
  int64_t* next = result.elements<int64_t>().data();
  for_each_index(whole_box(result.shape()), [&](const Index& output) {
    const auto start_on = [&](size_t axis) {
      return (output[axis + 2] * window.strides[axis]) - window.pads_before[axis];
    };
    Box taps = whole_box(window.kernel);
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      const int64_t step = window.dilations[axis];
      taps[axis] = overlap(taps[axis], {ceil_divide(-start_on(axis), step),
                                        ceil_divide(x.shape()[axis + 2] - start_on(axis), step)});
    }
    Index at = output;
    float best = 0;
    *next = -1;
    for_each_index(taps, [&](const Index& tap) {
      for (size_t axis = 0; axis < tap.size(); ++axis) {
        at[axis + 2] = start_on(axis) + (tap[axis] * window.dilations[axis]);
      }
      const float value = values[rows.offset_of(at)];
      if (*next >= 0 && !(value > best) && !std::isnan(value)) return;
      best = value;
      *next = numbering.offset_of(at);
    });
    ++next;
  });
  return result.type();
}

TensorType Random::resolve(const Arguments& inputs) {
  result = allocate_result({DType::Float32, inputs.integers(0)});
  std::mt19937 engine(seed.has_value() ? *seed : std::random_device()());
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> uniform;
  for (float& value : result.elements<float>())
    value = is_normal ? normal(engine) : uniform(engine);
  return result.type();
}

}  // namespace convserve
