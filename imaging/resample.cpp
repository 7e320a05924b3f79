#include "imaging/resample.h"

#include <algorithm>
#include <vector>

#include "graph/ops/resize.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

using Taps = Resampler::Taps;

Resize resize_op(ResizeFilter filter, int64_t from, int64_t to) {
  Resize op{{.rounding = Resize::Rounding::PreferCeil,
             .cubic_coefficient = -0.5,
             .antialias = true,
             .exclude_outside = true}};
  if (filter == ResizeFilter::Bilinear) op.rule.filter = Resize::Filter::Linear;
  if (filter == ResizeFilter::Bicubic) op.rule.filter = Resize::Filter::Cubic;
  op.axes = {{from, to, static_cast<double>(to), static_cast<double>(from)}};
  return op;
}

Taps taps_at(const Resize& op, int64_t position) {
  const std::vector<Resize::Tap> given = op.taps(op.axes[0], position);
  const auto [first, last] = std::ranges::minmax(given, {}, &Resize::Tap::index);
  Taps taps{first.index, std::vector<float>(last.index - first.index + 1)};
  for (const Resize::Tap& tap : given)
    taps.weights[tap.index - first.index] += static_cast<float>(tap.weight);
  return taps;
}

// A fixed channel count lets a pixel's sums stay in registers; 0 stands for any count.
template <int kChannels, class T>
void resample_row(const T* from, const std::vector<Taps>& across, int64_t channels, T* to) {
  constexpr int kTogether = kChannels > 0 ? kChannels : 1;
  for (const Taps& taps : across) {
    for (int64_t first = 0; first < channels; first += kTogether) {
      std::array<float, kTogether> sums{};
      const T* sample = from + (taps.first * channels) + first;
      for (const float weight : taps.weights) {
#pragma GCC unroll 4
        for (int i = 0; i < kTogether; ++i) sums[i] += weight * sample[i];
        sample += channels;
      }
      for (const float sum : sums) *to++ = to_sample<T>(sum);
    }
  }
}

// Of `pixels`, which is [rows, width, channels], only those rows.
Tensor resize_across(const Tensor& pixels, Interval rows, const std::vector<Taps>& across) {
  const int64_t channels = pixels.shape()[2];
  Tensor result({pixels.dtype(), {rows.size(), std::ssize(across), channels}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const auto resize_row = channels == 3 ? resample_row<3, T> : resample_row<0, T>;
    for (int64_t y = 0; y < rows.size(); ++y) {
      resize_row(pixels.elements<T>().data() + ((rows.begin + y) * pixels.shape()[1] * channels),
                 across, channels,
                 result.elements<T>().data() + (y * std::ssize(across) * channels));
    }
  });
  return result;
}

// Makes those rows of the result, from `pixels`, which holds the rows from `first_row` on.
Tensor resize_down(const Tensor& pixels, int64_t first_row, Interval rows, const Resize& op) {
  Tensor result({pixels.dtype(), {rows.size(), pixels.shape()[1], pixels.shape()[2]}});
  const int64_t length = pixels.shape()[1] * pixels.shape()[2];
  std::vector<float> sums(length);
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    T* to = result.elements<T>().data();
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      std::ranges::fill(sums, 0);
      const Taps taps = taps_at(op, y);
      const T* row = pixels.elements<T>().data() + ((taps.first - first_row) * length);
      for (const float weight : taps.weights) {
        for (int64_t i = 0; i < length; ++i) sums[i] += weight * row[i];
        row += length;
      }
      to = std::ranges::transform(sums, to, to_sample<T>).out;
    }
  });
  return result;
}

// Pillow resizes across first, and rounds to the file's depth before it resizes down. A long sliver
// that becomes shorter is the exception, since widening all of its rows could cost far more than
// the image.
bool goes_down_first(ImageSize from, ImageSize to) {
  return from.height > std::max<int64_t>(100 * from.width, 1 << 16) && to.height < from.height;
}

// The most taps that a pixel has, for the widest filter.
int64_t most_taps(int64_t from, int64_t to) {
  return std::min((4 * ceil_divide(from, to)) + 1, from);
}

}  // namespace

Resampler::Resampler(ImageSize from, ImageSize to, ResizeFilter filter, Interval columns)
    : from_(from),
      to_(to),
      filter_(filter),
      columns_(columns),
      changes_nothing_(from == to && columns.size() == from.width) {}

int64_t Resampler::width_between(ImageSize from, ImageSize to, int64_t columns) {
  return goes_down_first(from, to) ? from.width : columns;
}

int64_t Resampler::most_rows_read(int64_t rows) const {
  if (changes_nothing_) return rows;
  return std::min(
      ceil_divide(rows * from_.height, to_.height) + most_taps(from_.height, to_.height),
      from_.height);
}

int64_t Resampler::working_bytes(int64_t rows, int64_t pixel_bytes) const {
  if (changes_nothing_) return 0;
  constexpr int64_t kListOverhead = 48;
  const int64_t taps_across = most_taps(from_.width, to_.width);
  // One pixel's taps are first listed with their indices.
  const int64_t listed =
      std::max(taps_across, most_taps(from_.height, to_.height)) * 2 * int64_t{sizeof(Resize::Tap)};
  const int64_t between =
      goes_down_first(from_, to_) ? rows * from_.width : most_rows_read(rows) * columns_.size();
  return (columns_.size() * ((taps_across * size_of(DType::Float32)) + kListOverhead)) + listed +
         ((between + (rows * columns_.size())) * pixel_bytes);
}

// From the filter's reach and not its taps, which leave out zeros, so that it never moves back.
Interval Resampler::rows_read(Interval rows) const {
  const Resize op = resize_op(filter_, from_.height, to_.height);
  return op.footprint({0, {from_.height}, {to_.height}, {rows}}).front();
}

Tensor Resampler::apply(const Tensor& pixels, int64_t first_row, Interval rows) {
  if (changes_nothing_) return pixels;
  if (across_.empty()) {
    const Resize op = resize_op(filter_, from_.width, to_.width);
    for (int64_t x = columns_.begin; x < columns_.end; ++x) across_.push_back(taps_at(op, x));
  }
  const Resize down = resize_op(filter_, from_.height, to_.height);
  if (goes_down_first(from_, to_))
    return resize_across(resize_down(pixels, first_row, rows, down), {0, rows.size()}, across_);
  const Interval read = rows_read(rows);
  const Tensor narrowed =
      resize_across(pixels, {read.begin - first_row, read.end - first_row}, across_);
  return resize_down(narrowed, read.begin, rows, down);
}

}  // namespace convserve
