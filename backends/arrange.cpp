#include "backends/arrange.h"

#include <algorithm>

namespace convserve {
namespace {

// For an operator with no arrange() of its own: the output follows the inputs' order.
Arrangement any_strides(const KernelRequest& request) {
  const size_t rank = request.output.rank();
  const View* largest = nullptr;
  for (const Operand& input : request.inputs) {
    if (!input.is_present || input.view.rank() != rank || input.constant != nullptr) continue;
    const auto weight = [&](const View& view) {
      return std::pair{element_count(view.whole), view.is_dense(channels_last_order(rank))};
    };
    if (largest == nullptr || weight(input.view) > weight(*largest)) largest = &input.view;
  }
  // A one-channel image is in both orders, and what grows from it should be channels-last.
  const bool is_image = largest != nullptr && largest->is_dense(channels_last_order(rank));
  Arrangement arrangement{.inputs = std::vector<std::optional<AxisOrder>>(request.inputs.size()),
                          .output = is_image ? channels_last_order(rank) : row_major_order(rank)};
  if (largest != nullptr && !is_image) arrangement.output = largest->memory_order();
  return arrangement;
}

// The first input and the output are dense in `order`, and the other inputs row-major.
Arrangement dense_in(const AxisOrder& order, const KernelRequest& request) {
  Arrangement arrangement{.inputs = {order}, .output = order};
  for (size_t i = 1; i < request.inputs.size(); ++i) {
    arrangement.inputs.emplace_back(row_major_order(request.input(i).rank()));
  }
  return arrangement;
}

// A residual is read in step with the output, so it shares the output's order.
Arrangement with_residuals(const AxisOrder& order, const KernelRequest& request) {
  Arrangement arrangement = dense_in(order, request);
  for (size_t i = kFirstEpilogueInput; i < request.inputs.size(); ++i) {
    if (request.input(i).whole == request.output.whole) arrangement.inputs[i] = order;
  }
  return arrangement;
}

AxisOrder channels_last(const KernelRequest& request) {
  return channels_last_order(request.output.rank());
}

// Pitches are free as long as each pixel's channels are neighbours.
Arrangement contiguous_channels(const KernelRequest& request) {
  Arrangement arrangement = dense_in(channels_last(request), request);
  const View& input = request.input(0);
  if (input.whole[1] == 1 || input.strides[1] == 1) arrangement.inputs[0].reset();
  return arrangement;
}

Arrangement arrange(const Conv& /*op*/, const KernelRequest& request) {
  return with_residuals(channels_last(request), request);
}

Arrangement arrange(const ConvTranspose& /*op*/, const KernelRequest& request) {
  return with_residuals(channels_last(request), request);
}

Arrangement arrange(const MatMul& /*op*/, const KernelRequest& request) {
  Arrangement arrangement = with_residuals(row_major_order(request.output.rank()), request);
  arrangement.inputs[0] = row_major_order(request.input(0).rank());
  return arrangement;
}

Arrangement arrange(const Unary& /*op*/, const KernelRequest& request) {
  return dense_in(request.input(0).memory_order(), request);
}

Arrangement arrange(const Pool& /*op*/, const KernelRequest& request) {
  return contiguous_channels(request);
}

Arrangement arrange(const Resize& op, const KernelRequest& request) {
  if (op.axes.size() > 2 && op.axes[1].is_unchanged()) return contiguous_channels(request);
  return dense_in(row_major_order(op.axes.size()), request);
}

Arrangement arrange(const GridSample& /*op*/, const KernelRequest& request) {
  Arrangement arrangement = contiguous_channels(request);
  arrangement.inputs[1].reset();
  return arrangement;
}

Arrangement arrange(const Recurrence& /*op*/, const KernelRequest& request) {
  Arrangement arrangement = dense_in(row_major_order(request.output.rank()), request);
  arrangement.inputs[0] = row_major_order(request.input(0).rank());
  return arrangement;
}

// The reduced axes must be neighbours in memory; where they are not, they are moved inside.
Arrangement arrange(const Reduce& op, const KernelRequest& request) {
  const View& input = request.input(0);
  AxisOrder order = input.memory_order();
  const auto is_kept = [&](size_t axis) { return !op.reduced[axis] || input.whole[axis] == 1; };
  const auto first_reduced = std::ranges::find_if_not(order, is_kept);
  if (!std::all_of(std::find_if(first_reduced, order.end(), is_kept), order.end(), is_kept)) {
    std::ranges::stable_partition(order, is_kept);
  }
  Arrangement arrangement{.inputs = {order}, .output = {}};
  for (const size_t axis : order) {
    const auto dropped =
        std::count(op.reduced.begin(), op.reduced.begin() + std::ptrdiff_t(axis), true);
    if (op.keep_dims) {
      arrangement.output.push_back(axis);
    } else if (!op.reduced[axis]) {
      arrangement.output.push_back(axis - dropped);
    }
  }
  return arrangement;
}

Arrangement arrange(const InstanceNorm& /*op*/, const KernelRequest& request) {
  return dense_in(channels_last(request), request);
}

Arrangement arrange(const Moments& /*op*/, const KernelRequest& request) {
  return dense_in(channels_last(request), request);
}

Arrangement arrange(const LayerNorm& /*op*/, const KernelRequest& request) {
  return dense_in(row_major_order(request.output.rank()), request);
}

Arrangement arrange(const Softmax& op, const KernelRequest& request) {
  AxisOrder order = request.input(0).memory_order();
  std::erase(order, op.axis);
  order.push_back(op.axis);
  return dense_in(order, request);
}

}  // namespace

Arrangement arrange_channels_last(const KernelRequest& request) {
  return std::visit(
      [&](const auto& op) {
        if constexpr (requires { arrange(op, request); }) return arrange(op, request);
        return any_strides(request);
      },
      request.op);
}

}  // namespace convserve
