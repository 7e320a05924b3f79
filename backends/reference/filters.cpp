#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/reference/operators.h"

namespace convserve::reference {
namespace {

// Every channel of one group and every kernel tap, laid out as the weights' axes from 1 on.
Box group_taps(int64_t channels, const Window& window) {
  Box box = whole_box(window.kernel);
  box.insert(box.begin(), {0, channels});
  return box;
}

double finish(const Epilogue& epilogue, const Call& call, const Index& out, double sum) {
  if (call.has(2)) sum += call.inputs[2].real({out[1]});
  return apply_epilogue(epilogue, call, out, sum);
}

int64_t tap_position(const Window& window, size_t axis, int64_t position, int64_t tap) {
  return (position * window.strides[axis]) - window.pads_before[axis] +
         (tap * window.dilations[axis]);
}

}  // namespace

void compute(const Conv& op, const Call& call) {
  const Reader& x = call.inputs[0];
  const Reader& w = call.inputs[1];
  const int64_t group_channels = w.view.whole[1];
  const int64_t group_filters = w.view.whole[0] / op.group;
  call.fill([&](const Index& out) {
    double sum = 0;
    Index from = out;
    Index weight = out;
    weight[0] = out[1];
    for_each_index(group_taps(group_channels, op.window), [&](const Index& tap) {
      from[1] = (out[1] / group_filters * group_channels) + tap[0];
      for (size_t axis = 0; axis < op.window.rank(); ++axis) {
        from[axis + 2] = tap_position(op.window, axis, out[axis + 2], tap[axis + 1]);
        if (from[axis + 2] < 0 || from[axis + 2] >= x.view.whole[axis + 2]) return;
      }
      std::ranges::copy(tap, weight.begin() + 1);
      sum += x.real(from) * w.real(weight);
    });
    return finish(op.epilogue, call, out, sum);
  });
}

void compute(const ConvTranspose& op, const Call& call) {
  const Reader& x = call.inputs[0];
  const Reader& w = call.inputs[1];
  const int64_t group_channels = w.view.whole[0] / op.group;
  const int64_t group_filters = w.view.whole[1];
  call.fill([&](const Index& out) {
    double sum = 0;
    Index from = out;
    Index weight = out;
    weight[1] = out[1] % group_filters;
    for_each_index(group_taps(group_channels, op.window), [&](const Index& tap) {
      weight[0] = from[1] = (out[1] / group_filters * group_channels) + tap[0];
      for (size_t axis = 0; axis < op.window.rank(); ++axis) {
        const int64_t spread = out[axis + 2] - tap_position(op.window, axis, 0, tap[axis + 1]);
        if (spread < 0 || spread % op.window.strides[axis] != 0) return;
        from[axis + 2] = spread / op.window.strides[axis];
        if (from[axis + 2] >= x.view.whole[axis + 2]) return;
        weight[axis + 2] = tap[axis + 1];
      }
      sum += x.real(from) * w.real(weight);
    });
    return finish(op.epilogue, call, out, sum);
  });
}

void compute(const Pool& op, const Call& call) {
  const Reader& x = call.inputs[0];
  call.fill([&](const Index& out) {
    double largest = -std::numeric_limits<double>::infinity();
    double sum = 0;
    double count = 0;
    Index from = out;
    for_each_index(whole_box(op.window.kernel), [&](const Index& tap) {
      bool is_padding = false;
      for (size_t axis = 0; axis < op.window.rank(); ++axis) {
        const int64_t length = x.view.whole[axis + 2];
        from[axis + 2] = tap_position(op.window, axis, out[axis + 2], tap[axis]);
        if (from[axis + 2] >= length + op.window.pads_after[axis]) return;
        is_padding = is_padding || from[axis + 2] < 0 || from[axis + 2] >= length;
      }
      if (!is_padding || op.count_include_pad) ++count;
      if (is_padding) return;
      const double value = x.real(from);
      if (value > largest || std::isnan(value)) largest = value;
      sum += value;
    });
    return op.kind == Pool::Kind::Max ? largest : sum / std::max(count, 1.0);
  });
}

void compute(const Resize& op, const Call& call) {
  const Reader& x = call.inputs[0];
  for_each_index(call.output.view.region, [&](const Index& out) {
    std::vector<std::vector<Resize::Tap>> taps;
    Box choices;
    for (size_t axis = 0; axis < out.size(); ++axis) {
      taps.push_back(op.taps(op.axes[axis], out[axis]));
      choices.push_back({0, std::ssize(taps.back())});
    }
    double sum = 0;
    Index from = out;
    for_each_index(choices, [&](const Index& choice) {
      double weight = 1;
      for (size_t axis = 0; axis < out.size(); ++axis) {
        from[axis] = taps[axis][choice[axis]].index;
        weight *= taps[axis][choice[axis]].weight;
      }
      sum += weight * x.real(from);
    });
    if (op.rule.filter == Resize::Filter::Nearest) {
      call.output.set(out, x.at(from));
    } else {
      call.output.set(out, sum);
    }
  });
}

void compute(const MatMul& op, const Call& call) {
  const Reader& a = call.inputs[0];
  const Reader& b = call.inputs[1];
  call.fill([&](const Index& out) {
    Index cell = out;
    if (!op.has_columns) cell.push_back(0);
    if (!op.has_rows) cell.insert(cell.end() - 1, 0);
    Index in_a = a.broadcast(cell);
    Index in_b = b.broadcast(cell);
    if (op.transpose_b) in_b[in_b.size() - 2] = cell.back();
    int64_t& b_position = op.has_columns && !op.transpose_b ? in_b[in_b.size() - 2] : in_b.back();
    double sum = 0;
    for (int64_t k = 0; k < a.view.whole.back(); ++k) {
      in_a.back() = b_position = k;
      sum += a.real(in_a) * b.real(in_b);
    }
    return apply_epilogue(op.epilogue, call, out, sum);
  });
}

void compute(const GridSample& op, const Call& call) {
  const Reader& x = call.inputs[0];
  const size_t axes = x.view.rank() - 2;
  call.fill([&](const Index& out) {
    Index at = out;
    at.erase(at.begin() + 1);
    at.push_back(0);
    std::vector<SampleRule::Taps> taps(axes);
    for (size_t axis = axes; axis-- > 0; ++at.back()) {
      taps[axis] =
          op.rule.taps(static_cast<float>(call.inputs[1].real(at)), x.view.whole[axis + 2]);
    }
    double sum = 0;
    for_each_index(whole_box(Shape(axes, op.rule.tap_count())), [&](const Index& tap) {
      Index from = {out[0], out[1]};
      double weight = 1;
      for (size_t axis = 0; axis < axes; ++axis) {
        from.push_back(taps[axis].positions[tap[axis]]);
        weight *= taps[axis].weights[tap[axis]];
      }
      if (std::ranges::min(from) >= 0) sum += weight * x.real(from);
    });
    return sum;
  });
}

}  // namespace convserve::reference
