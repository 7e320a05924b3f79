#include "imaging/no_data.h"

#include <algorithm>
#include <cmath>

#include "imaging/samples.h"

namespace convserve {
namespace {

// Files often spell the lowest float with too few digits, which puts it out of range.
float as_sample(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value);
}

bool holds(float sample, float value) {
  return sample == value || (std::isnan(sample) && std::isnan(value));
}

}  // namespace

NoDataMask::NoDataMask(Box window, const SpillFolder& spill_folder)
    : window_(std::move(window)),
      row_bytes_(ceil_divide(window_[1].size(), 8)),
      bits_(window_[0].size() * row_bytes_, spill_folder) {}

void NoDataMask::add(const Tensor& pixels, double value) {
  const Shape& shape = pixels.shape();
  const float missing = as_sample(value);
  std::vector<uint8_t> bits(shape[0] * row_bytes_);
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* pixel = pixels.elements<T>().data();
    for (int64_t y = 0; y < shape[0]; ++y) {
      for (int64_t x = 0; x < shape[1]; ++x, pixel += shape[2]) {
        if (std::all_of(pixel, pixel + shape[2],
                        [&](T sample) { return holds(sample, missing); })) {
          bits[(y * row_bytes_) + (x / 8)] |= 1U << (x % 8);
        }
      }
    }
  });
  bits_.write(rows_added_ * row_bytes_, std::as_bytes(std::span(bits)));
  rows_added_ += shape[0];
  bits_.publish(rows_added_ * row_bytes_);
}

void NoDataMask::set_hurry(std::function<void(int64_t)> hurry) {
  const std::scoped_lock lock(mutex_);
  hurry_ = std::move(hurry);
}

std::vector<uint8_t> NoDataMask::row(int64_t number) {
  std::unique_lock lock(mutex_);
  const std::function<void(int64_t)> hurry = hurry_;
  lock.unlock();
  if (hurry) hurry(number);
  std::vector<uint8_t> bits(row_bytes_);
  bits_.read(number * row_bytes_, std::as_writable_bytes(std::span(bits)));
  return bits;
}

void NoDataMask::mark(Tensor& pixels, int64_t first_row, const ImageMapping& mapping,
                      double value) {
  const auto centre_of = [](int64_t position, double scale, double offset) {
    return static_cast<int64_t>(
        std::floor(((static_cast<double>(position) + 0.5) * scale) + offset));
  };
  const Shape& shape = pixels.shape();
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    for (int64_t y = 0; y < shape[0]; ++y) {
      const int64_t source =
          centre_of(first_row + y, mapping.scale_y, mapping.offset_y) - window_[0].begin;
      if (source < 0 || source >= window_[0].size()) continue;
      const std::vector<uint8_t> bits = row(source);
      if (std::ranges::all_of(bits, [](uint8_t byte) { return byte == 0; })) continue;
      for (int64_t x = 0; x < shape[1]; ++x) {
        const int64_t at = centre_of(x, mapping.scale_x, mapping.offset_x) - window_[1].begin;
        if (at < 0 || at >= window_[1].size() || (bits[at / 8] & (1U << (at % 8))) == 0) continue;
        std::fill_n(&pixels.elements<T>()[((y * shape[1]) + x) * shape[2]], shape[2],
                    static_cast<T>(value));
      }
    }
  });
}

bool holds_value(const Tensor& pixels, double value) {
  bool is_held = false;
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    is_held = std::ranges::contains(pixels.elements<T>(), static_cast<T>(value));
  });
  return is_held;
}

void defuse_no_data(Tensor& pixels, double value) {
  if (pixels.dtype() != DType::Float32 || std::abs(value) < 1e30) return;
  const float missing = as_sample(value);
  std::ranges::replace_if(
      pixels.elements<float>(), [&](float sample) { return holds(sample, missing); }, 0.0F);
}

}  // namespace convserve
