#include "backends/cpu/conv/fused_epilogue.h"

#include <limits>

#include "backends/cpu/conv/conv_geometry.h"
#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

constexpr size_t kBiasInput = 2;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

bool is_row_major(const View& view) { return view.is_dense(row_major_order(view.rank())); }

}  // namespace

std::optional<FusedEpilogue> FusedEpilogue::of(const KernelRequest& request,
                                               const Microkernels& simd) {
  const std::optional<int64_t> pitch = pixel_pitch(request.op, request.output);
  if (!pitch) return std::nullopt;
  const Box& region = request.output.region;
  const Interval channels = is_any_of<MatMul>(request.op) ? region.back() : region[1];
  FusedEpilogue result(simd);
  result.unbound_.destination_ = {.pitch = *pitch, .low = -kInfinity, .high = kInfinity};
  result.unbound_.unfinished_ = result.unbound_.destination_;
  if (request.has(kBiasInput)) {
    if (!is_row_major(request.input(kBiasInput))) return std::nullopt;
    result.bias_input_ = kBiasInput;
    result.first_bias_ = channels.begin;
  }
  size_t input = kFirstEpilogueInput;
  for (const EpilogueStep& step : *epilogue_of(request.op)) {
    const auto* binary = std::get_if<Binary>(&step);
    if (!(binary != nullptr ? result.add(*binary, input++, request)
                            : result.add(std::get<Unary>(step)))) {
      return std::nullopt;
    }
  }
  result.unbound_.channels_ = channels.size();
  if (!result.bias_input_) result.zero_bias_.resize(result.unbound_.channels_);
  return result;
}

bool FusedEpilogue::add(const Unary& op) {
  const bool is_clip = op.kind == UnaryKind::Clip;
  if ((is_clip || op.kind == UnaryKind::Relu) && !clamps_ && unbound_.late_steps_.empty()) {
    clamps_ = true;
    unbound_.destination_.low = is_clip ? op.alpha : 0;
    if (is_clip) unbound_.destination_.high = op.beta;
    return true;
  }
  unbound_.late_steps_.push_back({.unary = op.kind, .alpha = op.alpha, .beta = op.beta});
  late_inputs_.emplace_back();
  return is_activation(op.kind);
}

bool FusedEpilogue::add(const Binary& op, size_t input, const KernelRequest& request) {
  const View& operand = request.input(input);
  const bool is_residual = operand.whole == request.output.whole;
  const bool is_scalar = !is_residual && element_count(operand.whole) == 1;
  const std::optional<int64_t> pitch = is_residual ? pixel_pitch(request.op, operand) : 0;
  if (!pitch || (!is_residual && !is_row_major(operand))) return false;

  const bool adds_early =
      op.kind == BinaryKind::Add && !is_scalar && !clamps_ && unbound_.late_steps_.empty();
  if (adds_early && is_residual && !residual_input_) {
    residual_input_ = input;
    unbound_.destination_.residual_pitch = *pitch;
  } else if (adds_early && !is_residual && !bias_input_) {
    bias_input_ = input;
  } else {
    unbound_.late_steps_.push_back(
        {.operand_pitch = *pitch, .is_scalar = is_scalar, .binary = op.kind});
    late_inputs_.emplace_back(input);
  }
  return true;
}

void BoundEpilogue::look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const {
  const Destination& to = destination_;
  if (to.pitch == channels_) lookahead.add(to.data, first_pixel * channels_, pixels * channels_);
  if (to.residual_pitch == channels_) {
    lookahead.add(to.residual, first_pixel * channels_, pixels * channels_);
  }
}

BoundEpilogue FusedEpilogue::bind(const KernelArguments& arguments) const {
  const auto address = [&](const std::optional<size_t>& input) {
    return input ? floats(arguments.inputs[*input]) : nullptr;
  };
  BoundEpilogue bound = unbound_;
  bound.destination_.data = bound.unfinished_.data = floats(arguments.output);
  bound.destination_.bias = bound.unfinished_.bias =
      bias_input_ ? address(bias_input_) + first_bias_ : zero_bias_.data();
  bound.destination_.residual = address(residual_input_);
  for (size_t i = 0; i < late_inputs_.size(); ++i)
    bound.late_steps_[i].operand = address(late_inputs_[i]);
  return bound;
}

}  // namespace convserve::cpu
