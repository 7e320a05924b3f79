#include <algorithm>

#include "backends/reference/operators.h"

namespace convserve::reference {
namespace {

// Copies each output element from the index of the first input that `locate(out, from)` sets.
template <class Locate>
void rearrange(const Call& call, const Locate& locate) {
  const Reader& x = call.inputs[0];
  Index from(x.view.rank());
  call.fill([&](const Index& out) {
    locate(out, from);
    return x.at(from);
  });
}

}  // namespace

void compute(const Identity& /*op*/, const Call& call) {
  call.fill([&](const Index& out) { return call.inputs[0].at(out); });
}

void compute(const Reshape& /*op*/, const Call& call) {
  rearrange(call, [&](const Index& out, Index& from) {
    int64_t flat = 0;
    for (size_t axis = 0; axis < out.size(); ++axis) {
      flat = (flat * call.output.view.whole[axis]) + out[axis];
    }
    for (size_t axis = from.size(); axis-- > 0;) {
      from[axis] = flat % call.inputs[0].view.whole[axis];
      flat /= call.inputs[0].view.whole[axis];
    }
  });
}

void compute(const Transpose& op, const Call& call) {
  rearrange(call, [&](const Index& out, Index& from) {
    for (size_t axis = 0; axis < out.size(); ++axis) from[op.permutation[axis]] = out[axis];
  });
}

void compute(const Slice& op, const Call& call) {
  rearrange(call, [&](const Index& out, Index& from) {
    for (size_t axis = 0; axis < out.size(); ++axis) {
      from[axis] = op.starts[axis] + (out[axis] * op.steps[axis]);
    }
  });
}

void compute(const Expand& /*op*/, const Call& call) {
  rearrange(call, [&](const Index& out, Index& from) { from = call.inputs[0].broadcast(out); });
}

void compute(const Tile& /*op*/, const Call& call) {
  rearrange(call, [&](const Index& out, Index& from) {
    for (size_t axis = 0; axis < out.size(); ++axis) {
      from[axis] = out[axis] % call.inputs[0].view.whole[axis];
    }
  });
}

void compute(const DepthToSpace& op, const Call& call) {
  rearrange(call, [&](const Index& out, Index& from) {
    const int64_t cell = (out[2] % op.block * op.block) + (out[3] % op.block);
    const int64_t channel = op.channel_major ? (out[1] * op.block * op.block) + cell
                                             : (cell * call.output.view.whole[1]) + out[1];
    from = {out[0], channel, out[2] / op.block, out[3] / op.block};
  });
}

void compute(const SpaceToDepth& op, const Call& call) {
  const int64_t channels = call.inputs[0].view.whole[1];
  rearrange(call, [&](const Index& out, Index& from) {
    const int64_t cell = out[1] / channels;
    from = {out[0], out[1] % channels, (out[2] * op.block) + (cell / op.block),
            (out[3] * op.block) + (cell % op.block)};
  });
}

void compute(const Gather& op, const Call& call) {
  const Reader& indices = call.inputs[1];
  const int64_t length = call.inputs[0].view.whole[op.axis];
  rearrange(call, [&](const Index& out, Index& from) {
    const auto first = out.begin() + op.axis;
    const auto last = first + std::ssize(indices.view.whole);
    std::copy(out.begin(), first, from.begin());
    from[op.axis] = normalize_index(indices.integer({first, last}), length);
    std::copy(last, out.end(), from.begin() + op.axis + 1);
  });
}

void compute(const Concat& op, const Call& call) {
  call.fill([&](const Index& out) {
    const auto part = std::ranges::upper_bound(op.offsets, out[op.axis]) - op.offsets.begin() - 1;
    Index from = out;
    from[op.axis] -= op.offsets[part];
    return call.inputs[part].at(from);
  });
}

void compute(const Pad& op, const Call& call) {
  const Reader& x = call.inputs[0];
  call.fill([&](const Index& out) {
    Index from;
    for (size_t axis = 0; axis < out.size(); ++axis) {
      const std::optional<int64_t> position = op.source(axis, x.view.whole[axis], out[axis]);
      if (!position) return op.value.data();
      from.push_back(*position);
    }
    return x.at(from);
  });
}

}  // namespace convserve::reference
