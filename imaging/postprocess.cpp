#include "imaging/postprocess.h"

#include <algorithm>
#include <cmath>

#include "graph/error.h"
#include "imaging/bands.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

// A tensor seen as [outer, channels, inner].
struct Channels {
  size_t axis;
  int64_t outer;
  int64_t count;
  int64_t inner;

  static Channels of(const Shape& shape, bool channels_last) {
    if (shape.empty()) reject("a scalar has no channels");
    const size_t axis =
        (channels_last && shape.size() == 4) || shape.size() == 1 ? shape.size() - 1 : 1;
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

Tensor interleave(const Tensor& output, bool channels_last) {
  Shape shape(output.shape().begin() + 1, output.shape().end());
  const bool is_planar = shape.size() == 3 && !channels_last;
  if (shape.size() == 2) shape.push_back(1);
  if (is_planar) shape = {shape[1], shape[2], shape[0]};
  Tensor pixels({output.dtype(), shape});
  visit_sample_type(output.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> to = pixels.elements<T>();
    const T* from = output.elements<T>().data();
    const int64_t planes = is_planar ? shape[2] : 1;
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t i = plane; i < std::ssize(to); i += planes) to[i] = *from++;
    }
  });
  return pixels;
}

template <class T>
Tensor scaled_to(DType dtype, const Tensor& values, float scale) {
  Tensor levels({dtype, values.shape()});
  std::ranges::transform(values.elements<float>(), levels.elements<T>().begin(),
                         [&](float value) { return to_sample<T>(value * scale); });
  return levels;
}

Tensor as_levels(const Tensor& output, ValueRange range, std::optional<int64_t> bit_depth) {
  const bool is_levels = output.dtype() == DType::UInt8 || output.dtype() == DType::UInt16;
  if (is_levels && !bit_depth) return output;
  Tensor values = output.converted(DType::Float32);
  if (range == ValueRange::Raw && !bit_depth) return values;
  float white = range == ValueRange::Unit && is_floating(output.dtype()) ? 1 : 255;
  if (output.dtype() == DType::UInt16) white = 65535;
  if (!is_floating(output.dtype()) && !is_levels && range != ValueRange::Raw &&
      std::ranges::any_of(values.elements<float>(),
                          [](float value) { return value < 0 || value > 255; })) {
    reject("its integers do not fit 8 bits; set value_range: RAW and ask for tiff");
  }
  const float scale = range == ValueRange::Raw ? 1 : (bit_depth == 16 ? 65535.0f : 255.0f) / white;
  return bit_depth == 16 ? scaled_to<uint16_t>(DType::UInt16, values, scale)
                         : scaled_to<uint8_t>(DType::UInt8, values, scale);
}

}  // namespace

Tensor activate(const Tensor& output, Activation activation, bool channels_last) {
  if (activation == Activation::None || !is_floating(output.dtype())) return output;
  const Tensor values = output.converted(DType::Float32);
  Tensor result(values.type());
  const std::span<const float> from = values.elements<float>();
  const std::span<float> to = result.elements<float>();
  if (activation == Activation::Sigmoid) {
    std::ranges::transform(from, to.begin(), [](float x) { return 1 / (1 + std::exp(-x)); });
    return result;
  }
  const Channels channels = Channels::of(output.shape(), channels_last);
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

Tensor argmax_mask(const Tensor& output, bool channels_last) {
  const Channels channels = Channels::of(output.shape(), channels_last);
  if (channels.count < 2) reject("argmax needs several channels; for one, use threshold");
  if (channels.count > 65536) reject("argmax takes at most 65536 channels, not {}", channels.count);
  Shape shape = output.shape();
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(channels.axis));
  Tensor mask({channels.count > 256 ? DType::UInt16 : DType::UInt8, shape});
  const Tensor values = output.converted(DType::Float32);
  const std::span<const float> from = values.elements<float>();
  visit_sample_type(mask.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> to = mask.elements<T>();
    channels.for_each_position([&](int64_t position, int64_t first) {
      int64_t best = 0;
      for (int64_t c = 1; c < channels.count; ++c) {
        if (from[first + (c * channels.inner)] > from[first + (best * channels.inner)]) best = c;
      }
      to[position] = static_cast<T>(best);
    });
  });
  return mask;
}

Tensor threshold_mask(const Tensor& output, float threshold) {
  const Tensor values = output.converted(DType::Float32);
  Tensor mask({DType::UInt8, output.shape()});
  std::ranges::transform(values.elements<float>(), mask.elements<uint8_t>().begin(),
                         [&](float value) { return value > threshold ? 1 : 0; });
  return mask;
}

Tensor as_pixels(const Tensor& output, const Postprocess& config, bool channels_last,
                 bool is_mask) {
  const Tensor pixels =
      interleave(as_levels(output, config.value_range, config.bit_depth), channels_last);
  return is_mask ? pixels : pick_bands(pixels, config.bands);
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
