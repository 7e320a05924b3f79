#include <algorithm>
#include <functional>

#include "backends/cpu/kernels.h"
#include "backends/cpu/pieces.h"
#include "backends/cpu/vectorized.h"

// Pad, Tile, nearest Resize, DepthToSpace and SpaceToDepth are one kernel. In each, the address
// that an output element is copied from is a sum of one term for each axis, so a table per axis
// will do.

namespace convserve::cpu {
namespace {

// A term that stands for the fill value. No sum of real terms comes near it, nor does a sum that
// includes it overflow.
constexpr int64_t kFill = -(int64_t{1} << 58);
bool is_fill(int64_t offset) { return offset < kFill / 2; }

// The term for a position on an output axis, counted from the whole input's first element.
using Term = std::function<int64_t(const View& input, size_t axis, int64_t position)>;

template <class Element>
class RemapKernel : public Kernel {
 public:
  RemapKernel(const KernelRequest& request, const Term& term, Element fill)
      : name_(name_of(request.op)), fill_(fill) {
    const View& output = request.output;
    origin_ = request.input(0).offset_of(Index(output.rank(), 0));
    for (const size_t i : output.memory_order()) {
      Axis axis{.stride = output.strides[i]};
      for (int64_t position = output.region[i].begin; position < output.region[i].end; ++position) {
        axis.terms.push_back(term(request.input(0), i, position));
      }
      axes_.push_back(std::move(axis));
    }
    while (axes_.size() < 2) axes_.insert(axes_.begin(), Axis{.terms = {0}});
    const std::vector<int64_t>& inner = axes_.back().terms;
    const auto is_jump = [](int64_t a, int64_t b) { return b != a + 1; };
    is_inner_contiguous_ = axes_.back().stride == 1 && !is_fill(inner.front()) &&
                           std::ranges::adjacent_find(inner, is_jump) == inner.end();
    for (size_t i = 0; i + 1 < axes_.size(); ++i) runs_ *= std::ssize(axes_[i].terms);
    find_joined_runs();
  }

  std::string name() const override { return "simd:" + name_; }

  void run(const KernelArguments& arguments) const override {
    arguments.team.for_ranges(runs_, std::ssize(axes_.back().terms),
                              [&](int64_t begin, int64_t end) {
                                copy_runs(reinterpret_cast<const Element*>(arguments.inputs[0]),
                                          reinterpret_cast<Element*>(arguments.output), begin, end);
                              });
  }

 private:
  struct Axis {
    std::vector<int64_t> terms;
    int64_t stride = 0;
  };

  // Between its borders, a Pad copies a whole row at once.
  void find_joined_runs() {
    const Axis& middle = axes_[axes_.size() - 2];
    const int64_t count = std::ssize(axes_.back().terms);
    joined_runs_.assign(middle.terms.size(), 1);
    if (!is_inner_contiguous_ || middle.stride != count) return;
    for (size_t x = middle.terms.size() - 1; x-- > 0;) {
      if (middle.terms[x + 1] == middle.terms[x] + count) joined_runs_[x] += joined_runs_[x + 1];
    }
  }

  // A run is one stretch of the innermost axis.
  CONVSERVE_VECTORIZED void copy_runs(const Element* input, Element* output, int64_t begin,
                                      int64_t end) const {
    const Axis& middle = axes_[axes_.size() - 2];
    const int64_t length = std::ssize(middle.terms);
    while (begin < end) {
      int64_t from = origin_;
      Element* to = output;
      int64_t rest = begin / length;
      for (size_t i = axes_.size() - 2; i-- > 0;) {
        const int64_t position = rest % std::ssize(axes_[i].terms);
        rest /= std::ssize(axes_[i].terms);
        from += axes_[i].terms[position];
        to += position * axes_[i].stride;
      }
      for (int64_t x = begin % length; x < length && begin < end;) {
        const int64_t source = from + middle.terms[x];
        const int64_t runs = is_fill(source) ? 1 : std::min(joined_runs_[x], end - begin);
        copy_run(input, source, runs, to + (x * middle.stride));
        x += runs;
        begin += runs;
      }
    }
  }

  void copy_run(const Element* input, int64_t from, int64_t joined, Element* to) const {
    const Axis& inner = axes_.back();
    const int64_t count = std::ssize(inner.terms);
    if (is_inner_contiguous_ && !is_fill(from)) {
      std::copy_n(input + from + inner.terms.front(), joined * count, to);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = from + inner.terms[i];
      to[i * inner.stride] = is_fill(offset) ? fill_ : input[offset];
    }
  }

  std::string name_;
  Element fill_;
  int64_t origin_ = 0;
  // Outermost first.
  std::vector<Axis> axes_;
  bool is_inner_contiguous_ = false;
  int64_t runs_ = 1;
  // For each place on the axis before the last: how many runs lie together from there on.
  std::vector<int64_t> joined_runs_;
};

// `term` may be called while the kernel runs, so it captures by value.
KernelPointer remap(const KernelRequest& request, const Term& term, double fill = 0) {
  return compile_in_pieces(request, [term, fill](const KernelRequest& piece) -> KernelPointer {
    if (piece.output.dtype == DType::UInt8) {
      return std::make_unique<RemapKernel<uint8_t>>(piece, term, static_cast<uint8_t>(fill));
    }
    return std::make_unique<RemapKernel<float>>(piece, term, static_cast<float>(fill));
  });
}

}  // namespace

KernelPointer compile(const Pad& op, const KernelRequest& request, Context& /*context*/) {
  const auto term = [op](const View& x, size_t axis, int64_t position) {
    const std::optional<int64_t> source = op.source(axis, x.whole[axis], position);
    return source ? *source * x.strides[axis] : kFill;
  };
  return remap(request, term, op.value.reals()[0]);
}

KernelPointer compile(const Tile& /*op*/, const KernelRequest& request, Context& /*context*/) {
  return remap(request, [](const View& x, size_t axis, int64_t position) {
    return position % x.whole[axis] * x.strides[axis];
  });
}

KernelPointer compile_nearest(const Resize& op, const KernelRequest& request) {
  return remap(request, [op](const View& x, size_t axis, int64_t position) {
    return op.axes[axis].nearest_inside(op.rule.support(op.axes[axis], position).begin) *
           x.strides[axis];
  });
}

KernelPointer compile(const DepthToSpace& op, const KernelRequest& request, Context& /*context*/) {
  const int64_t cell_step = op.channel_major ? 1 : request.output.whole[1];
  const int64_t channel_step = op.channel_major ? op.block * op.block : 1;
  return remap(request, [=](const View& x, size_t axis, int64_t position) {
    if (axis < 2) return position * x.strides[axis] * (axis == 0 ? 1 : channel_step);
    const int64_t cell = position % op.block * (axis == 2 ? op.block : 1);
    return (position / op.block * x.strides[axis]) + (cell * cell_step * x.strides[1]);
  });
}

KernelPointer compile(const SpaceToDepth& op, const KernelRequest& request, Context& /*context*/) {
  return remap(request, [op](const View& x, size_t axis, int64_t position) {
    if (axis != 1) return position * x.strides[axis] * (axis == 0 ? 1 : op.block);
    const int64_t cell = position / x.whole[1];
    return (position % x.whole[1] * x.strides[1]) + (cell / op.block * x.strides[2]) +
           (cell % op.block * x.strides[3]);
  });
}

}  // namespace convserve::cpu
