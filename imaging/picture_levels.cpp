#include "imaging/picture_levels.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "imaging/channels.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

// How far outside its range a value may lie and still be overshoot, in widths of the range.
constexpr float kOvershoot = 0.5F;
constexpr float kOvershootOfAStatedRange = 4;
constexpr float kSlightOvershoot = 0.125F;
// A value beyond that counts once for each width, up to a limit, so that a few that are far out
// weigh as much as many that are near. The picture is refused once they come to this share of it.
constexpr float kMostWeight = 50;
constexpr double kMostStrays = 0.05;
// Nor is it overshoot if this share lies more than slightly outside, on one side.
constexpr double kMostOnOneSide = 2.0 / 3;
// A handful prove nothing, however small the picture.
constexpr double kFewStrays = 8;

constexpr std::string_view kWaysOut =
    "give postprocess the value_range that they have, with mean and std if need be, or keep them "
    "as floats in a .npy tensor, or in a TIFF with value_range: RAW";

float white_of(DType samples) {
  return samples == DType::Float32 ? 1 : static_cast<float>(highest_level(samples));
}

}  // namespace

AssumedRange AssumedRange::of(const Preprocess& before, ValueRange input,
                              const Postprocess& after) {
  const auto differs = [](const std::vector<float>& values, float from) {
    return std::ranges::any_of(values, [&](float value) { return value != from; });
  };
  const bool is_rescaled = after.activation != Activation::None ||
                           (differs(before.deviation, 1) && after.deviation.empty());
  return {is_rescaled ? ValueRange::Unit : input, differs(before.mean, 0) && after.mean.empty()};
}

PictureLevels::PictureLevels(DType values, int64_t pixels, int64_t channels,
                             const Postprocess& config, const Options& options)
    : is_integer_(!is_floating(values)) {
  require_per_channel(config.mean, config.deviation, channels);
  require_channels(config.picked_channels, channels);
  const bool picks = !config.picked_channels.empty();
  for (int64_t i = 0; i < (picks ? std::ssize(config.picked_channels) : channels); ++i) {
    const int64_t channel = picks ? config.picked_channels[i] : i;
    picked_.push_back(
        {channel, per_channel(config.mean, channel, 0), per_channel(config.deviation, channel, 1)});
  }
  samples_ = checked_multiply(pixels, std::ssize(picked_));
  choose_scale(values, config, options);
}

void PictureLevels::choose_scale(DType values, const Postprocess& config, const Options& options) {
  const bool is_stated = config.value_range.has_value();
  const ValueRange range =
      config.value_range.value_or(is_integer_ ? ValueRange::Byte : options.assumed.range);
  const bool is_raw = range == ValueRange::Raw;
  if (options.bit_depth) {
    dtype_ = options.bit_depth == 16 ? DType::UInt16 : DType::UInt8;
  } else if (values == DType::UInt8 || values == DType::UInt16) {
    dtype_ = values;
  } else if (is_raw && (is_stated || options.encoding == Encoding::Tiff)) {
    dtype_ = DType::Float32;
  } else if (is_raw && options.encoding == Encoding::Png && options.file_samples == DType::UInt16) {
    dtype_ = DType::UInt16;
  }

  if (is_raw) {
    white_ = white_of(is_stated ? dtype_ : options.file_samples);
  } else if (is_integer_ || range == ValueRange::Byte) {
    white_ = white_of(values == DType::UInt16 ? values : DType::UInt8);
  }
  scale_ = white_of(dtype_) / white_;
  may_be_unit_ = !is_stated && !is_integer_ && white_ > 1;

  // Integers may be classes, and to clamp one would make it another.
  float margin = is_stated && !is_raw ? kOvershootOfAStatedRange : kOvershoot;
  if (is_integer_) margin = 0;
  const bool may_be_centred = !is_stated && !is_integer_ && options.assumed.is_centred;
  least_expected_ = -white_ * (may_be_centred ? kSlightOvershoot : margin);
  most_expected_ = white_ * (1 + margin);
}

template <class T>
T PictureLevels::to_level(float value) {
  if (std::isnan(value)) {
    ++nans_;
    return 0;
  }
  least_ = std::min(least_, value);
  most_ = std::max(most_, value);
  if (value < least_expected_ || value > most_expected_) {
    strays_ += std::clamp(std::abs(value) / white_, 1.0F, kMostWeight);
  }
  below_ += value < -white_ * kSlightOvershoot ? 1 : 0;
  above_ += value > white_ * (1 + kSlightOvershoot) ? 1 : 0;
  if (may_be_unit_ && !has_fractions_) has_fractions_ = std::abs(value - std::round(value)) > 0.01F;
  return to_sample<T>(value * scale_);
}

void PictureLevels::require_in_range() const {
  const auto passes = [&](double count, double share) {
    return count > std::max(share * static_cast<double>(samples_), kFewStrays);
  };
  if ((is_integer_ && strays_ > 0) || passes(strays_, kMostStrays) ||
      passes(static_cast<double>(std::max(below_, above_)), kMostOnOneSide)) {
    reject("its values reach {:.4g}, where the picture holds 0 to {}; {}",
           most_ - white_ > -least_ ? most_ : least_, white_, kWaysOut);
  }
  if (seen_ < samples_) return;
  if (nans_ == samples_) reject("all of its values are NaN, which a picture cannot hold");
  if (may_be_unit_ && has_fractions_ && most_ <= 1 + kOvershoot && least_ >= -1 - kOvershoot) {
    reject("its values reach only {:.4g}, so the picture of 0 to {} would be black; {}", most_,
           white_, kWaysOut);
  }
}

Tensor PictureLevels::convert(const Tensor& values) {
  const Shape& shape = values.shape();
  Tensor samples({dtype_, {shape[0], shape[1], channels()}});
  visit_sample_type(dtype_, [&]<class T>(std::type_identity<T>) {
    const float* pixel = values.elements<float>().data();
    T* to = samples.elements<T>().data();
    for (int64_t left = shape[0] * shape[1]; left > 0; --left, pixel += shape[2]) {
      for (const Pick& pick : picked_) {
        const float value = (pixel[pick.channel] * pick.deviation) + pick.mean;
        if constexpr (std::is_floating_point_v<T>) {
          *to++ = value;
        } else {
          *to++ = to_level<T>(value);
        }
      }
    }
  });
  seen_ += samples.size();
  require_in_range();
  return samples;
}

}  // namespace convserve
