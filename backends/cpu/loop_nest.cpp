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

}  // namespace convserve::cpu
