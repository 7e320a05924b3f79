#include "imaging/resample.h"

#include <algorithm>
#include <vector>

#include "graph/ops/resize.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

using Tap = Resampler::Tap;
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

Taps taps_for(ResizeFilter filter, int64_t from, int64_t to, Interval wanted) {
  const Resize op = resize_op(filter, from, to);
  Taps taps(wanted.size());
  for (int64_t i = 0; i < wanted.size(); ++i) {
    for (const Resize::Tap& tap : op.taps(op.axes[0], wanted.begin + i)) {
      taps[i].push_back({tap.index, static_cast<float>(tap.weight)});
    }
  }
  return taps;
}

// A fixed channel count lets a pixel's sums stay in registers; 0 stands for any count.
template <int kBands, class T>
void resample_row(const T* from, const Taps& taps, int64_t channels, T* to) {
  constexpr int kTogether = kBands > 0 ? kBands : 1;
  for (const std::vector<Tap>& pixel : taps) {
    for (int64_t first = 0; first < channels; first += kTogether) {
      std::array<float, kTogether> sums{};
      for (const Tap& tap : pixel) {
        const T* sample = from + (tap.index * channels) + first;
#pragma GCC unroll 4
        for (int i = 0; i < kTogether; ++i) sums[i] += tap.weight * sample[i];
      }
      for (const float sum : sums) *to++ = to_sample<T>(sum);
    }
  }
}

template <class T>
void blend_rows(const T* rows, int64_t first_row, const std::vector<Tap>& taps,
                std::vector<float>& sums, T* to) {
  std::ranges::fill(sums, 0);
  const int64_t length = std::ssize(sums);
  for (const Tap& tap : taps) {
    const T* row = rows + ((tap.index - first_row) * length);
    for (int64_t i = 0; i < length; ++i) sums[i] += tap.weight * row[i];
  }
  std::ranges::transform(sums, to, to_sample<T>);
}

}  // namespace

Resampler::Resampler(ImageSize from, ImageSize to, ResizeFilter filter, Interval columns)
    : from_(from),
      to_(to),
      filter_(filter),
      changes_nothing_(from == to && columns.size() == from.width) {
  if (!changes_nothing_) across_ = taps_for(filter, from.width, to.width, columns);
}

// From the filter's reach and not its taps, which leave out zeros, so that it never moves back.
Interval Resampler::rows_read(Interval rows) const {
  const Resize op = resize_op(filter_, from_.height, to_.height);
  return op.footprint({0, {from_.height}, {to_.height}, {rows}}).front();
}

Tensor Resampler::apply(const Tensor& pixels, int64_t first_row, Interval rows) const {
  if (changes_nothing_) return pixels;
  const Shape& shape = pixels.shape();
  const int64_t channels = shape[2];
  const Taps down = taps_for(filter_, from_.height, to_.height, rows);
  const Interval read = rows_read(rows);

  // As in Pillow, rows are resized first and rounded to the file's depth before the columns are.
  const int64_t length = std::ssize(across_) * channels;
  Tensor narrowed({pixels.dtype(), {read.size(), length}});
  Tensor result({pixels.dtype(), {rows.size(), std::ssize(across_), channels}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* from = pixels.elements<T>().data();
    T* middle = narrowed.elements<T>().data();
    T* to = result.elements<T>().data();
    const auto resize_row = channels == 3 ? resample_row<3, T> : resample_row<0, T>;
    for (int64_t y = 0; y < read.size(); ++y) {
      resize_row(from + ((read.begin - first_row + y) * shape[1] * channels), across_, channels,
                 middle + (y * length));
    }
    std::vector<float> sums(length);
    for (int64_t y = 0; y < rows.size(); ++y) {
      blend_rows(middle, read.begin, down[y], sums, to + (y * length));
    }
  });
  return result;
}

}  // namespace convserve
