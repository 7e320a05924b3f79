#include "imaging/postprocess.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

// A tensor seen as [outer, channels, inner].
struct Channels {
  size_t axis;
  int64_t outer;
  int64_t count;
  int64_t inner;

  static Channels of(const Shape& shape, ChannelAxis place) {
    if (shape.empty() || place == ChannelAxis::None) reject("it has no channel axis");
    const size_t axis = place == ChannelAxis::Last || shape.size() == 1 ? shape.size() - 1 : 1;
    const auto split = shape.begin() + static_cast<std::ptrdiff_t>(axis);
    return {axis, element_count({shape.begin(), split}), *split,
            element_count({split + 1, shape.end()})};
  }

  // Calls `function(position, offset)` with the offset of each position's first channel.
  template <class Function>
  void for_each_position(const Function& function) const {
    for (int64_t o = 0; o < outer && count > 0; ++o) {
      for (int64_t i = 0; i < inner; ++i) function((o * inner) + i, (o * count * inner) + i);
    }
  }
};

}  // namespace

Tensor activate(const Tensor& output, Activation activation, ChannelAxis place) {
  if (activation == Activation::None || !is_floating(output.dtype())) return output;
  const Tensor values = output.converted(DType::Float32);
  Tensor result(values.type());
  const std::span<const float> from = values.elements<float>();
  const std::span<float> to = result.elements<float>();
  if (activation == Activation::Sigmoid) {
    std::ranges::transform(from, to.begin(), [](float x) { return 1 / (1 + std::exp(-x)); });
    return result;
  }
  const Channels channels = Channels::of(output.shape(), place);
  channels.for_each_position([&](int64_t /*position*/, int64_t first) {
    const int64_t end = first + (channels.count * channels.inner);
    float largest = from[first];
    for (int64_t i = first; i < end; i += channels.inner) largest = std::max(largest, from[i]);
    double total = 0;
    for (int64_t i = first; i < end; i += channels.inner)
      total += to[i] = std::exp(from[i] - largest);
    for (int64_t i = first; i < end; i += channels.inner) to[i] = static_cast<float>(to[i] / total);
  });
  return result;
}

Tensor argmax_mask(const Tensor& output, ChannelAxis place) {
  const Channels channels = Channels::of(output.shape(), place);
  if (channels.count < 2) reject("argmax needs several channels; for one, use threshold");
  if (channels.count > 65536) reject("argmax takes at most 65536 channels, not {}", channels.count);
  Shape shape = output.shape();
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(channels.axis));
  Tensor mask({channels.count > 256 ? DType::UInt16 : DType::UInt8, shape});
  const Tensor values = output.converted(DType::Float32);
  const std::span<const float> from = values.elements<float>();
  const int64_t no_data = highest_level(mask.dtype());
  visit_sample_type(mask.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> to = mask.elements<T>();
    channels.for_each_position([&](int64_t position, int64_t first) {
      int64_t best = 0;
      float best_score = from[first];
      bool has_nan = std::isnan(best_score);
      for (int64_t c = 1; c < channels.count; ++c) {
        const float score = from[first + (c * channels.inner)];
        has_nan |= std::isnan(score);
        best = score > best_score ? c : best;
        best_score = std::max(best_score, score);
      }
      if (has_nan && channels.count > no_data) {
        reject(
            "a pixel's scores are NaN, and {} classes leave no value to mark it with; ask for "
            "the scores",
            channels.count);
      }
      to[position] = static_cast<T>(has_nan ? no_data : best);
    });
  });
  return mask;
}

Tensor threshold_mask(const Tensor& output, float threshold) {
  const Tensor values = output.converted(DType::Float32);
  Tensor mask({DType::UInt8, output.shape()});
  std::ranges::transform(
      values.elements<float>(), mask.elements<uint8_t>().begin(),
      [&](float value) { return std::isnan(value) ? UINT8_MAX : int{value > threshold}; });
  return mask;
}

Tensor interleave(const Tensor& output, ChannelAxis channels) {
  const Shape sizes = spatial_sizes(output.shape(), channels);
  const int64_t count = channel_count(output.shape(), channels);
  Tensor pixels(
      {output.dtype(), {element_count({sizes.begin(), sizes.end() - 1}), sizes.back(), count}});
  visit_sample_type(output.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> to = pixels.elements<T>();
    const T* from = output.elements<T>().data();
    const int64_t planes = channels == ChannelAxis::First ? count : 1;
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t i = plane; i < std::ssize(to); i += planes) to[i] = *from++;
    }
  });
  return pixels;
}

std::vector<Score> top_scores(std::span<const double> values, int64_t count) {
  std::vector<Score> scores;
  for (const double value : values) scores.push_back({std::ssize(scores), value});
  const auto rank = [](const Score& score) {
    const bool is_nan = std::isnan(score.value);
    return std::tuple{is_nan, is_nan ? 0 : -score.value, score.index};
  };
  count = std::min<int64_t>(count, std::ssize(scores));
  std::ranges::partial_sort(scores, scores.begin() + count, {}, rank);
  scores.resize(count);
  return scores;
}

}  // namespace convserve
