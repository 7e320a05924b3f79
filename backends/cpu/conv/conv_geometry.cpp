#include "backends/cpu/conv/conv_geometry.h"

namespace convserve::cpu {
namespace {

size_t channel_axis(const Op& op, const View& view) {
  return is_any_of<MatMul>(op) ? view.rank() - 1 : 1;
}

template <class Convolution>
std::optional<ConvGeometry> describe(const Convolution& op, const KernelRequest& request) {
  constexpr bool kTransposed = std::is_same_v<Convolution, ConvTranspose>;
  const Window& window = op.window;
  const View& input = request.input(0);
  const View& output = request.output;
  if (!window.is_compact()) return std::nullopt;
  ConvGeometry geometry{.images = output.region[0].size(),
                        .image_pitch = input.strides[0],
                        .channel_pitch = input.whole[1] == 1 ? 1 : input.strides[1],
                        .is_transposed = kTransposed,
                        .groups = op.group,
                        .inputs = input.whole[1] / op.group,
                        .outputs = output.whole[1] / op.group,
                        .channels = output.region[1],
                        .first_input = input.region[1].begin};
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const Interval from = input.region[axis + 2];
    const Interval to = output.region[axis + 2];
    (axis + 1 == window.rank() ? geometry.columns : geometry.rows) =
        ConvAxis{.inputs = from.size(),
                 .outputs = to.size(),
                 .taps = window.kernel[axis],
                 .stride = window.strides[axis],
                 .dilation = window.dilations[axis],
                 .pad = kTransposed ? to.begin - window.reach(axis, from).begin
                                    : from.begin - window.reach(axis, to).begin,
                 .pitch = input.strides[axis + 2]};
  }
  geometry.weights_input_pitch = geometry.taps() * (kTransposed ? geometry.outputs : 1);
  geometry.weights_output_pitch = geometry.taps() * (kTransposed ? 1 : geometry.inputs);
  return geometry;
}

std::optional<ConvGeometry> describe_product(const MatMul& op, const KernelRequest& request) {
  const View& input = request.input(0);
  const std::optional<int64_t> pitch = pixel_pitch(request.op, input);
  if (request.input(1).rank() != 2 || !pitch) return std::nullopt;
  const int64_t depth = input.whole.back();
  const int64_t outputs = request.output.whole.back();
  const int64_t pixels = element_count(input.shape()) / depth;
  return ConvGeometry{.columns = {.inputs = pixels, .outputs = pixels, .pitch = *pitch},
                      .inputs = depth,
                      .outputs = outputs,
                      .channels = {0, outputs},
                      .weights_input_pitch = op.transpose_b ? 1 : outputs,
                      .weights_output_pitch = op.transpose_b ? depth : 1};
}

}  // namespace

int64_t ConvAxis::useful_taps() const {
  int64_t count = 0;
  for (int64_t tap = 0; tap < taps; ++tap) {
    count += inside((tap * dilation) - pad, stride, outputs).size();
  }
  return count;
}

std::optional<ConvGeometry> ConvGeometry::of(const KernelRequest& request) {
  const Tensor* weights = request.has(1) ? request.inputs[1].constant : nullptr;
  if (weights == nullptr || request.input(1).shape() != weights->shape()) return std::nullopt;
  std::optional<ConvGeometry> geometry;
  if (const auto* conv = std::get_if<Conv>(&request.op)) geometry = describe(*conv, request);
  if (const auto* conv = std::get_if<ConvTranspose>(&request.op))
    geometry = describe(*conv, request);
  if (const auto* op = std::get_if<MatMul>(&request.op)) geometry = describe_product(*op, request);
  if (geometry) geometry->weights = weights;
  return geometry;
}

std::optional<int64_t> pixel_pitch(const Op& op, const View& view) {
  const size_t channels = channel_axis(op, view);
  if (view.region[channels].size() > 1 && view.strides[channels] != 1) return std::nullopt;
  std::optional<int64_t> pitch;
  int64_t pixels = 1;
  for (size_t axis = view.rank(); axis-- > 0;) {
    if (axis == channels || view.region[axis].size() == 1) continue;
    if (!pitch) pitch = view.strides[axis];
    if (view.strides[axis] != *pitch * pixels) return std::nullopt;
    pixels *= view.region[axis].size();
  }
  return pitch.value_or(view.region[channels].size());
}

}  // namespace convserve::cpu
