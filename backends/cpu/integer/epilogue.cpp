#include "backends/cpu/integer/epilogue.h"

#include <bit>
#include <cmath>
#include <ranges>

#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

constexpr size_t kBiasOperand = 2;

bool is_residual(const KernelRequest& request, size_t input) {
  return request.input(input).whole == request.output.whole;
}

// Takes the first step off, if it is of that kind.
template <class Step>
const Step* take(std::span<const EpilogueStep>& steps, typename Step::Kind kind) {
  const Step* step = steps.empty() ? nullptr : std::get_if<Step>(steps.data());
  if (step == nullptr || step->kind != kind) return nullptr;
  steps = steps.subspan(1);
  return step;
}

const Quantization* output_of(const Encodings& encodings) {
  return encodings.output ? &*encodings.output : nullptr;
}

template <class Part>
int32_t repeated(int32_t number) {
  std::array<Part, kLaneBytes / sizeof(Part)> lane;
  lane.fill(static_cast<Part>(number));
  return std::bit_cast<int32_t>(lane);
}

}  // namespace

bool IntegerEpilogue::can_address(const KernelRequest& request) {
  for (size_t i = kFirstEpilogueInput; i < request.inputs.size(); ++i) {
    const View& operand = request.input(i);
    if (is_residual(request, i) ? !pixel_pitch(request.op, operand)
                                : !operand.is_dense(row_major_order(operand.rank()))) {
      return false;
    }
  }
  return pixel_pitch(request.op, request.output) &&
         (!request.has(kBiasOperand) || request.inputs[kBiasOperand].constant != nullptr);
}

IntegerEpilogue::IntegerEpilogue(const KernelRequest& request, const IntegerLayer& layer)
    : simd_(layer.simd),
      encodings_(request.op.encodings),
      pitch_(pixel_pitch(request.op, request.output).value_or(0)),
      output_(output_of(*encodings_), pitch_, layer.geometry.channels) {
  std::span<const EpilogueStep> steps = *epilogue_of(request.op);
  size_t input = kFirstEpilogueInput;
  const Tensor* bias = request.has(kBiasOperand) ? request.inputs[kBiasOperand].constant : nullptr;
  // A Gemm's bias is its first step.
  const Tensor* first = request.has(input) ? request.inputs[input].constant : nullptr;
  const int64_t all_channels = layer.geometry.groups * layer.geometry.outputs;
  if (bias == nullptr && first != nullptr && first->size() == all_channels &&
      take<Binary>(steps, BinaryKind::Add) != nullptr) {
    bias = first;
    ++input;
  }

  const Quantization* output = output_of(*encodings_);
  const bool has_one_zero = output != nullptr && std::ranges::min(output->zero_points) ==
                                                     std::ranges::max(output->zero_points);
  const bool is_plain = has_one_zero && steps.empty();
  const std::optional<float> unit = fit_residual(request, steps, input);
  if (has_one_zero) {
    requantization_.pitch = pitch_;
    requantization_.zero_points = repeated<int16_t>(output->zero_point());
    requantization_.lowest_bytes = repeated<uint8_t>(output->low);
    requantization_.highest_bytes = repeated<uint8_t>(output->high);
  }
  if (!is_plain && !unit) add_steps(request, steps, input);
  const Interval channels = layer.geometry.channels;
  multipliers_.resize(channels.size() + kSpareChannels);
  biases_.resize(multipliers_.size());
  for (int64_t c = channels.begin; c < channels.end; ++c) {
    const double divisor = is_plain ? output->scale(c) : unit.value_or(1);
    multipliers_[c - channels.begin] = static_cast<float>(layer.sum_scale(c) / divisor);
    if (bias != nullptr) {
      biases_[c - channels.begin] = static_cast<float>(bias->elements<float>()[c] / divisor);
    }
  }
  requantization_.only_saturates =
      has_one_zero && output->low == 0 && output->high == UINT8_MAX && stays_within_32_bits(layer);
}

// False if any factor is not a number.
bool IntegerEpilogue::stays_within_32_bits(const IntegerLayer& layer) const {
  const auto products = static_cast<double>(layer.geometry.inputs * layer.geometry.taps());
  const double sum = products * UINT8_MAX * layer.largest_weight();
  const double factor = std::max(std::abs(requantization_.factor), 1.0F);
  const double residual = 2 * UINT8_MAX * std::abs(double{requantization_.residual_factor});
  return std::ranges::all_of(std::views::zip(multipliers_, biases_), [&](const auto& channel) {
    const auto [multiplier, bias] = channel;
    return (factor * ((sum * std::abs(multiplier)) + std::abs(bias) + UINT8_MAX)) + residual <
           0x1p30;
  });
}

std::optional<float> IntegerEpilogue::fit_residual(const KernelRequest& request,
                                                   std::span<const EpilogueStep> steps,
                                                   size_t input) {
  const Quantization* output = output_of(*encodings_);
  const Quantization* residual = encodings_->input(input);
  const bool rectifies = take<Unary>(steps, UnaryKind::Relu) != nullptr;
  const Unary* rounding = take<Unary>(steps, UnaryKind::FakeQuantize);
  if (output == nullptr || !output->is_per_tensor() || residual == nullptr ||
      (rectifies && rounding == nullptr) || take<Binary>(steps, BinaryKind::Add) == nullptr ||
      !steps.empty() || !is_residual(request, input)) {
    return std::nullopt;
  }
  residual_input_ = input;
  const float factor = residual->scale() / output->scale();
  requantization_ = {.factor = 1,
                     .residual_pitch = pixel_pitch(request.op, request.input(input)).value_or(0),
                     .residual_factor = factor,
                     .residual_offset = -factor * static_cast<float>(residual->zero_point())};
  if (rounding == nullptr) return output->scale();
  requantization_.rounds = true;
  requantization_.low = rectifies ? 0 : -rounding->beta;
  requantization_.high = UINT8_MAX - rounding->beta;
  requantization_.factor = rounding->alpha / output->scale();
  return rounding->alpha;
}

void IntegerEpilogue::add_steps(const KernelRequest& request, std::span<const EpilogueStep> steps,
                                size_t input) {
  RealSteps& real = steps_.emplace(simd_);
  for (const EpilogueStep& step : steps) {
    if (const auto* unary = std::get_if<Unary>(&step)) {
      real.add(*unary);
      continue;
    }
    const View& operand = request.input(input);
    const int64_t pitch =
        is_residual(request, input) ? pixel_pitch(request.op, operand).value_or(0) : 0;
    real.add(std::get<Binary>(step).kind, input,
             describe_elements(encodings_->input(input), pitch,
                               element_count(operand.whole) > 1 ? 1 : 0));
    ++input;
  }
}

Requantization IntegerEpilogue::requantization(const KernelArguments& arguments,
                                               int64_t channel) const {
  Requantization how = requantization_;
  how.multipliers = multipliers_.data() + channel;
  how.biases = biases_.data() + channel;
  how.output = bytes(arguments.output) + channel;
  if (residual_input_) how.residual = bytes(arguments.inputs[*residual_input_]) + channel;
  return how;
}

void IntegerEpilogue::finish(const KernelArguments& arguments, Matrix<const int32_t> sums,
                             const Patch& patch) const {
  if (!steps_) {
    const int64_t most = simd_.most_vectors * simd_.lanes;
    for (int64_t first = 0; first < patch.channels; first += most) {
      simd_.requantize(
          {sums.data + first, sums.pitch}, requantization(arguments, patch.channel + first),
          {patch.pixels, patch.pixel_count, 0, std::min(most, patch.channels - first)});
    }
    return;
  }
  const Requantization how = requantization(arguments, patch.channel);
  const ElementsOut output = output_.at(arguments.output);
  alignas(kCacheLine) std::array<float, kFloatsAtOnce> values;
  const int64_t together = kFloatsAtOnce / sums.pitch;
  for (int64_t first = 0; first < patch.pixel_count; first += together) {
    const Patch part{patch.pixels + first, std::min(together, patch.pixel_count - first),
                     patch.channel, patch.channels};
    simd_.scale_sums({sums.data + (first * sums.pitch), sums.pitch}, how, part, values.data());
    steps_->apply(arguments.inputs, part, {values.data(), sums.pitch});
    simd_.write({values.data(), sums.pitch}, output, part);
  }
}

void IntegerEpilogue::apply_table(const KernelArguments& arguments, const Patch& patch) const {
  const std::optional<ByteTable>& table = encodings_->table;
  if (!table) return;
  uint8_t* const data = bytes(arguments.output);
  simd_.look_up(table->data(), {data, pitch_}, {data, pitch_}, patch);
}

}  // namespace convserve::cpu
