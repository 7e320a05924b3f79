#include "backends/cpu/integer/real_steps.h"

#include <numeric>

namespace convserve::cpu {

Elements describe_elements(const Quantization* quantization, int64_t pitch, int64_t step) {
  if (quantization == nullptr) return {.pitch = pitch, .step = step};
  return {.pitch = pitch,
          .step = step,
          .are_bytes = true,
          .scale = quantization->scale(),
          .zero_point = static_cast<float>(quantization->zero_point())};
}

EncodedOutput::EncodedOutput(const Quantization* quantization, int64_t pitch, Interval channels)
    : unbound_{.pitch = pitch, .are_bytes = quantization != nullptr} {
  if (quantization == nullptr) return;
  unbound_.low = static_cast<uint8_t>(quantization->low);
  unbound_.high = static_cast<uint8_t>(quantization->high);
  unbound_.parameter_step = quantization->is_per_tensor() ? 0 : 1;
  for (int64_t i = 0; i < (channels.size() * unbound_.parameter_step) + kSpareChannels; ++i) {
    const int64_t channel = std::min(channels.begin + i, channels.end - 1);
    scales_.push_back(quantization->scale(channel));
    zero_points_.push_back(static_cast<int16_t>(quantization->zero_point(channel)));
  }
}

ElementsOut EncodedOutput::at(std::byte* data) const {
  ElementsOut bound = unbound_;
  bound.data = data;
  bound.scales = scales_.data();
  bound.zero_points = zero_points_.data();
  return bound;
}

void RealSteps::add(const Unary& op) {
  steps_.push_back({{.unary = op.kind, .alpha = op.alpha, .beta = op.beta}});
}

void RealSteps::add(BinaryKind kind, size_t input, const Elements& operand) {
  steps_.push_back({{.binary = kind}, input, operand});
}

void RealSteps::apply(std::span<const std::byte* const> inputs, const Patch& patch,
                      Matrix<float> values) const {
  // Lanes that no one reads are computed too, and must not hold junk that is slow to compute with.
  alignas(kCacheLine) thread_local std::array<float, kFloatsAtOnce> operands{};
  const int64_t count = patch.pixel_count * values.pitch;
  for (const Step& step : steps_) {
    if (!step.input) {
      activations_->activate(step.function, values.data, values.data, count);
      continue;
    }
    Elements operand = step.operand;
    operand.data = inputs[*step.input];
    simd_->read(operand, patch, {operands.data(), values.pitch});
    simd_->combine(step.function.binary, values.data, operands.data(), count);
  }
}

const int64_t* counted_pixels() {
  static constexpr auto kNumbers = [] {
    std::array<int64_t, kFloatsAtOnce> numbers{};
    std::ranges::iota(numbers, 0);
    return numbers;
  }();
  return kNumbers.data();
}

}  // namespace convserve::cpu
