#include <algorithm>
#include <array>
#include <ranges>

#include "backends/cpu/kernels.h"
#include "backends/cpu/pieces.h"
#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/vectorized.h"

// Pooling and interpolation are one kernel: each output pixel combines a box of input pixels, whose
// weights are a product of one factor for each axis. oneDNN's own versions lack ceil_mode's divisor
// and most coordinate modes, and cannot be placed on a region of an image.

namespace convserve::cpu {
namespace {

using Span = StencilRow::Span;

struct StencilAxis {
  std::vector<Span> spans = {Span{}};
  std::vector<float> weights = {1};
  // Zero when a span's taps share one weight.
  int64_t weight_step = 0;
  int64_t tap_stride = 0;
  int64_t output_stride = 0;

  float weight(const Span& span, int64_t tap) const {
    return weights[span.first_weight + (tap * weight_step)];
  }
};

// They are neighbours in both tensors.
struct Channels {
  int64_t count = 1;
  int64_t input_offset = 0;
};

constexpr size_t kAxes = 4;

class StencilKernel : public Kernel {
 public:
  // `axes` leaves out the channels.
  StencilKernel(std::string_view name, std::vector<StencilAxis> axes, Channels channels,
                bool takes_maximum = false)
      : name_(name),
        channels_(channels),
        combine_(takes_maximum ? best_microkernels().take_maxima
                               : best_microkernels().take_weighted_sums) {
    std::ranges::move(axes, axes_.end() - std::ssize(axes));
  }

  std::string name() const override { return "simd:" + name_; }

  void run(const KernelArguments& arguments) const override {
    int64_t pixels = 1;
    for (const StencilAxis& axis : axes_) pixels *= std::ssize(axis.spans);
    const int64_t width = std::ssize(axes_.back().spans);
    const float* input = floats(arguments.inputs[0]) + channels_.input_offset;
    arguments.team.for_ranges(pixels, 4 * channels_.count, [&](int64_t begin, int64_t end) {
      std::vector<StencilRow::Source> sources;
      while (begin < end) {
        const Interval columns{begin % width, std::min(width, (begin % width) + end - begin)};
        compute_row(input, floats(arguments.output), begin / width, columns, sources);
        begin += columns.size();
      }
    });
  }

 private:
  void compute_row(const float* input, float* output, int64_t row, Interval columns,
                   std::vector<StencilRow::Source>& sources) const {
    std::array<Span, kAxes - 1> spans;
    int64_t input_rows = 1;
    for (size_t i = spans.size(); i-- > 0;) {
      const int64_t position = row % std::ssize(axes_[i].spans);
      row /= std::ssize(axes_[i].spans);
      spans[i] = axes_[i].spans[position];
      output += position * axes_[i].output_stride;
      input_rows *= spans[i].count;
    }
    sources.clear();
    for (int64_t input_row = 0; input_row < input_rows; ++input_row) {
      const float* from = input;
      float weight = 1;
      int64_t rest = input_row;
      for (size_t i = spans.size(); i-- > 0;) {
        const int64_t tap = rest % spans[i].count;
        rest /= spans[i].count;
        from += spans[i].offset + (tap * axes_[i].tap_stride);
        weight *= axes_[i].weight(spans[i], tap);
      }
      sources.push_back({from, weight});
    }
    const StencilAxis& axis = axes_.back();
    combine_({.sources = sources,
              .spans = std::span(axis.spans).subspan(columns.begin, columns.size()),
              .weights = axis.weights.data(),
              .weight_step = axis.weight_step,
              .tap_pitch = axis.tap_stride,
              .output = output + (columns.begin * axis.output_stride),
              .output_pitch = axis.output_stride,
              .channels = channels_.count});
  }

  std::string name_;
  std::array<StencilAxis, kAxes> axes_;
  Channels channels_;
  void (*combine_)(const StencilRow&);
};

StencilAxis empty_axis(const KernelRequest& request, size_t axis) {
  return {.spans = {},
          .weights = {},
          .tap_stride = request.input(0).strides[axis],
          .output_stride = request.output.strides[axis]};
}

int64_t offset_on(const View& view, size_t axis, int64_t position) {
  return (position - view.region[axis].begin) * view.strides[axis];
}

StencilAxis batch_axis(const KernelRequest& request) {
  StencilAxis result = empty_axis(request, 0);
  result.weights = {1};
  for (int64_t n = request.output.region[0].begin; n < request.output.region[0].end; ++n) {
    result.spans.push_back({.offset = offset_on(request.input(0), 0, n)});
  }
  return result;
}

StencilAxis pooling_axis(const Pool& op, const KernelRequest& request, size_t spatial) {
  const size_t axis = spatial + 2;
  const Window& window = op.window;
  const int64_t dilation = window.dilations[spatial];
  const int64_t length = request.input(0).whole[axis];
  StencilAxis result = empty_axis(request, axis);
  result.tap_stride *= dilation;
  for (int64_t i = request.output.region[axis].begin; i < request.output.region[axis].end; ++i) {
    const int64_t start = window.reach(spatial, {i, i + 1}).begin;
    const auto taps_within = [&](int64_t begin, int64_t end) {
      return Interval{ceil_divide(begin - start, dilation), ceil_divide(end - start, dilation)}
          .clipped(window.kernel[spatial]);
    };
    const Interval taps = taps_within(0, length);
    const Interval counted =
        op.count_include_pad ? taps_within(start, length + window.pads_after[spatial]) : taps;
    result.spans.push_back({offset_on(request.input(0), axis, start + (taps.begin * dilation)),
                            taps.size(), std::ssize(result.weights)});
    result.weights.push_back(1 / static_cast<float>(std::max<int64_t>(counted.size(), 1)));
  }
  return result;
}

StencilAxis interpolating_axis(const Resize& op, const KernelRequest& request, size_t axis) {
  StencilAxis result = empty_axis(request, axis);
  result.weight_step = 1;
  for (int64_t i = request.output.region[axis].begin; i < request.output.region[axis].end; ++i) {
    const std::vector<Resize::Tap> taps = op.taps(op.axes[axis], i);
    const int64_t first = taps.front().index;
    const Span span{offset_on(request.input(0), axis, first), taps.back().index - first + 1,
                    std::ssize(result.weights)};
    result.spans.push_back(span);
    result.weights.resize(span.first_weight + span.count);
    for (const Resize::Tap& tap : taps) {
      result.weights[span.first_weight + tap.index - first] = static_cast<float>(tap.weight);
    }
  }
  return result;
}

Channels channels_on(const KernelRequest& request, size_t axis) {
  const Interval channels = request.output.region[axis];
  return {channels.size(), offset_on(request.input(0), axis, channels.begin)};
}

KernelPointer compile_pooling(const KernelRequest& request) {
  const auto& op = std::get<Pool>(request.op);
  std::vector<StencilAxis> axes = {batch_axis(request)};
  for (size_t i = 0; i < op.window.rank(); ++i) axes.push_back(pooling_axis(op, request, i));
  return std::make_unique<StencilKernel>(op.name(), std::move(axes), channels_on(request, 1),
                                         op.kind == Pool::Kind::Max);
}

KernelPointer compile_interpolation(const KernelRequest& request) {
  const auto& op = std::get<Resize>(request.op);
  std::vector<StencilAxis> axes;
  std::optional<Channels> channels;
  for (const size_t axis : request.output.memory_order() | std::views::reverse) {
    const bool holds_channels = op.axes[axis].is_unchanged() && op.axes[axis].input > 1 &&
                                request.input(0).strides[axis] == 1 &&
                                request.output.strides[axis] == 1 && !channels;
    if (holds_channels) {
      channels = channels_on(request, axis);
    } else if (op.axes[axis].input > 1 || op.axes[axis].output > 1) {
      axes.insert(axes.begin(), interpolating_axis(op, request, axis));
    }
  }
  if (axes.size() > kAxes) return nullptr;
  return std::make_unique<StencilKernel>(Resize::kName, std::move(axes),
                                         channels.value_or(Channels{}));
}

}  // namespace

KernelPointer compile(const Pool& /*op*/, const KernelRequest& request, Context& /*context*/) {
  return compile_in_pieces(request, compile_pooling);
}

KernelPointer compile(const Resize& op, const KernelRequest& request, Context& /*context*/) {
  if (op.rule.filter == Resize::Filter::Nearest) return compile_nearest(op, request);
  // An antialiasing filter widens as the axis shrinks, and has that many more weights.
  Shape entries;
  for (const Resize::Axis& axis : op.axes) {
    entries.push_back(op.rule.antialias ? ceil_divide(axis.input, axis.output) : 1);
  }
  return compile_in_pieces(request, compile_interpolation, entries);
}

}  // namespace convserve::cpu
