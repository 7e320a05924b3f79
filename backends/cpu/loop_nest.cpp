#include "backends/cpu/loop_nest.h"

namespace convserve::cpu {

LoopNest::LoopNest(const View& output, const std::vector<Strides>& inputs)
    : elements_(element_count(output.shape())) {
  const AxisOrder order = output.memory_order();
  for (size_t i = order.size(); i-- > 0;) {
    Axis axis{.size = output.region[order[i]].size(), .strides = {output.strides[order[i]]}};
    if (axis.size == 1) continue;
    for (size_t j = 0; j < inputs.size(); ++j) axis.strides[j + 1] = inputs[j][order[i]];

    Offsets continuation{};
    if (!axes_.empty()) advance(continuation, axes_.back(), axes_.back().size);
    if (!axes_.empty() && continuation == axis.strides) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  while (axes_.size() < 2) axes_.emplace_back();
}

LoopNest broadcast_loop(const KernelRequest& request) {
  std::vector<Strides> strides;
  strides.reserve(request.inputs.size());
  for (const Operand& input : request.inputs) {
    View view = input.view;
    // Its scales and shifts lie along the channels.
    if (is_any_of<ScaleShift>(request.op) && !strides.empty()) {
      view.whole.resize(request.output.rank() - 1, 1);
      view.strides.resize(view.whole.size(), 0);
    }
    strides.push_back(view.broadcast_strides(request.output.rank()));
  }
  return {request.output, strides};
}

}  // namespace convserve::cpu
