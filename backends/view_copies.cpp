#include "backends/view_copies.h"

#include <algorithm>

namespace convserve {
namespace {

// A footprint has whole axes after the first on which it has several positions, so the held box is
// an unbroken run of each group's elements.
ViewCopy reshaped(const View& held, const View& output) {
  ViewCopy copy{.target = output.region, .source_strides = Strides(output.rank(), 0)};
  for (const AxisGroup& group : reshape_groups(held.whole, output.whole)) {
    int64_t stride = held.strides[group.from.back()];
    for (size_t i = group.to.size(); i-- > 0;) {
      copy.source_strides[group.to[i]] = stride;
      copy.source_offset += output.region[group.to[i]].begin * stride;
      stride *= output.whole[group.to[i]];
    }
    int64_t first_held = 0;
    for (const size_t axis : group.from)
      first_held = (first_held * held.whole[axis]) + held.region[axis].begin;
    copy.source_offset -= first_held * held.strides[group.from.back()];
  }
  return copy;
}

}  // namespace

std::optional<AxisOrder> order_for_merging(const View& input, const Shape& shape) {
  std::optional<AxisOrder> order;
  for (const AxisGroup& group : reshape_groups(input.whole, shape)) {
    if (group.from.size() == 1) continue;
    if (!order) order = input.memory_order();
    std::erase_if(*order, [&](size_t axis) {
      return axis != group.from.front() && std::ranges::contains(group.from, axis);
    });
    order->insert(std::ranges::find(*order, group.from.front()) + 1, group.from.begin() + 1,
                  group.from.end());
  }
  return order;
}

bool is_plain_copy(const Op& op) {
  return is_any_of<Identity, Reshape, Transpose, Slice, Expand, Concat>(op);
}

std::optional<Arrangement> arrange_copy(const KernelRequest& request) {
  if (!is_any_of<Reshape, Transpose, Slice>(request.op)) return std::nullopt;
  View input = request.input(0);
  Arrangement arrangement{.inputs = {std::nullopt}, .output = {}};
  if (is_any_of<Reshape>(request.op)) {
    arrangement.inputs[0] = order_for_merging(input, request.output.whole);
    input.strides =
        dense_strides(input.whole, arrangement.inputs[0].value_or(input.memory_order()));
  }
  View followed = request.output;
  followed.strides = is_any_of<Slice>(request.op)
                         ? input.strides
                         : view_copy(request.op, 0, input, request.output).source_strides;
  arrangement.output = followed.memory_order();
  return arrangement;
}

ViewCopy view_copy(const Op& op, size_t input, const View& held, const View& output) {
  if (is_any_of<Reshape>(op)) return reshaped(held, output);
  ViewCopy copy{.target = output.region, .source_strides = held.broadcast_strides(output.rank())};
  if (const auto* concat = std::get_if<Concat>(&op)) {
    const int64_t offset = concat->offsets[input];
    const Interval part = held.region[concat->axis];
    copy.target[concat->axis] = {part.begin + offset, part.end + offset};
  } else if (const auto* transpose = std::get_if<Transpose>(&op)) {
    for (size_t axis = 0; axis < output.rank(); ++axis) {
      copy.source_strides[axis] = held.strides[transpose->permutation[axis]];
    }
  } else if (const auto* slice = std::get_if<Slice>(&op)) {
    Index first = slice->starts;
    for (size_t axis = 0; axis < output.rank(); ++axis) {
      first[axis] += output.region[axis].begin * slice->steps[axis];
      copy.source_strides[axis] *= slice->steps[axis];
    }
    copy.source_offset = held.offset_of(first);
  }
  return copy;
}

}  // namespace convserve
