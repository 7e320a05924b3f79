#include <algorithm>
#include <array>
#include <ranges>

#include "backends/cpu/integer/real_steps.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/pieces.h"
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
  StencilKernel(const KernelRequest& request, std::vector<StencilAxis> axes, Channels channels,
                bool takes_maximum = false)
      : name_(name_of(request.op)),
        channels_(channels),
        output_size_(size_of(request.output.dtype)) {
    std::ranges::move(axes, axes_.end() - std::ssize(axes));
    const Microkernels& simd = best_microkernels();
    if (request.input(0).dtype == DType::Float32) {
      combine_ = takes_maximum ? simd.take_maxima : simd.take_weighted_sums;
      return;
    }
    combine_ = takes_maximum ? simd.take_maxima_of_bytes : simd.take_weighted_sums_of_bytes;
    if (!request.op.encodings) return;
    const Encodings& encodings = *request.op.encodings;
    scale_ = encodings.input(0)->scale();
    zero_point_ = static_cast<float>(encodings.input(0)->zero_point());
    if (encodings.output) quantized_.emplace(&*encodings.output, axes_.back().output_stride);
  }

  std::string name() const override { return "simd:" + name_; }

  void run(const KernelArguments& arguments) const override {
    int64_t pixels = 1;
    for (const StencilAxis& axis : axes_) pixels *= std::ssize(axis.spans);
    const int64_t width = std::ssize(axes_.back().spans);
    arguments.team.for_ranges(pixels, 4 * channels_.count, [&](int64_t begin, int64_t end) {
      Buffers buffers;
      while (begin < end) {
        const Interval columns{begin % width, std::min(width, (begin % width) + end - begin)};
        compute_row(arguments.inputs[0], arguments.output, begin / width, columns, buffers);
        begin += columns.size();
      }
    });
  }

 private:
  struct Buffers {
    std::vector<StencilRow::Source> sources;
    std::vector<float> reals;
  };

  void compute_row(const std::byte* input, std::byte* output, int64_t row, Interval columns,
                   Buffers& buffers) const {
    std::vector<StencilRow::Source>& sources = buffers.sources;
    std::array<Span, kAxes - 1> spans;
    int64_t input_rows = 1;
    for (size_t i = spans.size(); i-- > 0;) {
      const int64_t position = row % std::ssize(axes_[i].spans);
      row /= std::ssize(axes_[i].spans);
      spans[i] = axes_[i].spans[position];
      output += position * axes_[i].output_stride * output_size_;
      input_rows *= spans[i].count;
    }
    sources.clear();
    for (int64_t input_row = 0; input_row < input_rows; ++input_row) {
      int64_t from = channels_.input_offset;
      float weight = scale_;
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
    const StencilRow stencil{.input = input,
                             .zero_point = zero_point_,
                             .sources = sources,
                             .spans = std::span(axis.spans).subspan(columns.begin, columns.size()),
                             .weights = axis.weights.data(),
                             .weight_step = axis.weight_step,
                             .tap_pitch = axis.tap_stride,
                             .output = output + (columns.begin * axis.output_stride * output_size_),
                             .output_pitch = axis.output_stride,
                             .channels = channels_.count};
    quantized_ ? quantize_row(stencil, quantized_->at(stencil.output), buffers.reals)
               : combine_(stencil);
  }

  // A few pixels at a time, whose floats stay in the cache.
  void quantize_row(StencilRow row, ElementsOut to, std::vector<float>& reals) const {
    const IntegerMicrokernels& simd = integer_microkernels().front();
    const int64_t pitch = ceil_divide(row.channels, 2 * simd.lanes) * 2 * simd.lanes;
    const int64_t together = ceil_divide(kFloatsAtOnce, pitch);
    reals.resize(together * pitch);
    row.output = reinterpret_cast<std::byte*>(reals.data());
    row.output_pitch = pitch;
    for (std::span<const Span> rest = row.spans; !rest.empty(); to.data += together * to.pitch) {
      row.spans = rest.first(std::min(together, std::ssize(rest)));
      rest = rest.subspan(row.spans.size());
      combine_(row);
      simd.write({reals.data(), pitch}, to,
                 {counted_pixels(), std::ssize(row.spans), 0, row.channels});
    }
  }

  std::string name_;
  std::array<StencilAxis, kAxes> axes_;
  Channels channels_;
  int64_t output_size_;
  void (*combine_)(const StencilRow&);
  // Of an input of quantised bytes.
  float scale_ = 1;
  float zero_point_ = 0;
  std::optional<EncodedOutput> quantized_;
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
  return std::make_unique<StencilKernel>(request, std::move(axes), channels_on(request, 1),
                                         op.kind == Pool::Kind::Max);
}

KernelPointer compile_interpolation(const KernelRequest& request) {
  const auto& op = std::get<Resize>(request.op);
  std::vector<StencilAxis> axes;
  std::optional<Channels> channels;
  // The axes' order is that of the sums, which a region of one column must not change.
  View output = request.output;
  output.region = whole_box(output.whole);
  for (const size_t axis : output.memory_order() | std::views::reverse) {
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
  return std::make_unique<StencilKernel>(request, std::move(axes), channels.value_or(Channels{}));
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
