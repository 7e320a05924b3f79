#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/ops/host.h"

namespace convserve {
namespace {

// A box may be of any size. This many take some seconds.
constexpr double kMostElementsRead = 0x1p34;

// A float32 image with its channels last.
class FeatureMap {
 public:
  explicit FeatureMap(const Arguments& inputs) : values_(inputs.value(0)) {
    if (values_.dtype() != DType::Float32 || values_.shape().size() != 4 ||
        height() * width() == 0) {
      fail(Code::Unimplemented, "it takes float32 images that have pixels");
    }
  }

  int64_t height() const { return values_.shape()[1]; }
  int64_t width() const { return values_.shape()[2]; }
  int64_t channels() const { return values_.shape()[3]; }

  int64_t checked_image(double image) const {
    if (!(image >= 0 && image < static_cast<double>(values_.shape()[0]))) {
      reject("a box is for image {}, but there are {}", image, values_.shape()[0]);
    }
    return static_cast<int64_t>(image);
  }

  const float* pixel(int64_t image, int64_t row, int64_t column) const {
    return values_.elements<float>().data() +
           (((((image * height()) + row) * width()) + column) * channels());
  }

  void count_pixels(double count) {
    read_ += count * static_cast<double>(std::max<int64_t>(channels(), 16));
    if (!(read_ <= kMostElementsRead)) {
      fail(Code::ResourceExhausted, "its boxes are not finite, or cover more than {} elements",
           kMostElementsRead);
    }
  }

 private:
  Tensor values_;
  double read_ = 0;
};

// The two neighbours of a sample on one axis. One that lies well outside weighs nothing.
struct Neighbours {
  std::array<int64_t, 2> positions{};
  std::array<float, 2> weights{};
};

// Evenly spaced samples in each of a box's bins, on one axis.
struct Samples {
  float start;
  float bin;
  float per_bin;

  Samples(const RoiAlign& op, float first, float last, int64_t bins)
      : start((first * op.scale) - (op.is_half_pixel ? 0.5F : 0)) {
    const float size = (last * op.scale) - (op.is_half_pixel ? 0.5F : 0) - start;
    bin = (op.is_half_pixel ? size : std::max(size, 1.0F)) / static_cast<float>(bins);
    per_bin = op.samples > 0 ? static_cast<float>(op.samples) : std::max(std::ceil(bin), 0.0F);
  }

  Neighbours around(int64_t bin_number, int64_t sample, int64_t length) const {
    const float exact = start + (static_cast<float>(bin_number) * bin) +
                        ((static_cast<float>(sample) + 0.5F) * bin / per_bin);
    if (std::isnan(exact)) return {{}, {exact}};
    if (exact < -1 || exact > static_cast<float>(length)) return {};
    const float position = std::max(exact, 0.0F);
    const auto low = static_cast<int64_t>(position);
    if (low >= length - 1) return {{length - 1, length - 1}, {1, 0}};
    const float fraction = position - static_cast<float>(low);
    return {{low, low + 1}, {1 - fraction, fraction}};
  }
};

void include_sample(const FeatureMap& map, int64_t image, const Neighbours& rows,
                    const Neighbours& columns, bool takes_max, std::span<float> bin) {
  const auto corner = [&](int row, int column) {
    return std::pair{map.pixel(image, rows.positions[row], columns.positions[column]),
                     rows.weights[row] * columns.weights[column]};
  };
  const auto [a, wa] = corner(0, 0);
  const auto [b, wb] = corner(0, 1);
  const auto [c, wc] = corner(1, 0);
  const auto [d, wd] = corner(1, 1);
  if (takes_max) {
    // ONNX takes the largest of the four terms, and not of their sum.
    for (size_t i = 0; i < bin.size(); ++i) {
      bin[i] = std::max({bin[i], wa * a[i], wb * b[i], wc * c[i], wd * d[i]});
    }
    return;
  }
  for (size_t i = 0; i < bin.size(); ++i) {
    bin[i] += (wa * a[i]) + (wb * b[i]) + (wc * c[i]) + (wd * d[i]);
  }
}

// Makes [boxes, C, rows, columns]. `pool(box, row, column, bin)` sets one bin's channels.
template <class PoolBin>
Tensor pool_bins(const FeatureMap& map, int64_t boxes, int64_t rows, int64_t columns,
                 const PoolBin& pool) {
  const int64_t channels = map.channels();
  Tensor result = allocate_result({DType::Float32, {boxes, channels, rows, columns}});
  const int64_t bins = rows * columns;
  std::vector<float> pooled(result.size() > 0 ? bins * channels : 0);
  float* next = result.elements<float>().data();
  for (int64_t box = 0; box < boxes && !pooled.empty(); ++box) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      pool(box, bin / columns, bin % columns, std::span(pooled).subspan(bin * channels, channels));
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t bin = 0; bin < bins; ++bin) *next++ = pooled[(bin * channels) + channel];
    }
  }
  return result;
}

Tensor boxes_of(const Arguments& inputs, int64_t numbers) {
  inputs.require_rank_at_least(1, 1);
  inputs.require_shape(1, {inputs.shape(1)[0], numbers}, "boxes");
  return inputs.value(1).converted(DType::Float32);
}

}  // namespace

TensorType RoiAlign::resolve(const Arguments& inputs) {
  FeatureMap map(inputs);
  const Tensor boxes = boxes_of(inputs, 4);
  inputs.require_shape(2, {boxes.shape()[0]}, "batch indices");
  const std::vector<double> images = inputs.reals(2);
  const auto pool = [&](int64_t box, int64_t row, int64_t column, std::span<float> bin) {
    const std::span<const float> corners = boxes.elements<float>().subspan(4 * box);
    const Samples down(*this, corners[1], corners[3], rows);
    const Samples across(*this, corners[0], corners[2], columns);
    const int64_t image = map.checked_image(images[box]);
    map.count_pixels(4.0 * std::max(down.per_bin, 1.0F) * std::max(across.per_bin, 1.0F));
    const float count = down.per_bin * across.per_bin;
    std::ranges::fill(bin, takes_max && count > 0 ? -INFINITY : 0);
    for (int64_t y = 0; y < static_cast<int64_t>(down.per_bin); ++y) {
      for (int64_t x = 0; x < static_cast<int64_t>(across.per_bin); ++x) {
        include_sample(map, image, down.around(row, y, map.height()),
                       across.around(column, x, map.width()), takes_max, bin);
      }
    }
    const float divisor = takes_max ? 1 : std::max(count, 1.0F);
    for (float& value : bin) value /= divisor;
  };
  result = pool_bins(map, boxes.shape()[0], rows, columns, pool);
  return result.type();
}

TensorType MaxRoiPool::resolve(const Arguments& inputs) {
  FeatureMap map(inputs);
  const Tensor boxes = boxes_of(inputs, 5);
  const auto covered = [&](float first, float last, int64_t bin, int64_t bins, int64_t length) {
    const float start = std::round(first * scale);
    const float size =
        std::max(std::round(last * scale) - start + 1, 1.0F) / static_cast<float>(bins);
    if (!std::isfinite(size + start)) reject("a box is not finite");
    const auto inside = [&](float position) {
      return static_cast<int64_t>(std::clamp(start + position, 0.0F, static_cast<float>(length)));
    };
    return Interval{inside(std::floor(static_cast<float>(bin) * size)),
                    inside(std::ceil(static_cast<float>(bin + 1) * size))}
        .clipped(length);
  };
  const auto pool = [&](int64_t box, int64_t row, int64_t column, std::span<float> bin) {
    const std::span<const float> numbers = boxes.elements<float>().subspan(5 * box);
    const Box pixels = {covered(numbers[2], numbers[4], row, rows, map.height()),
                        covered(numbers[1], numbers[3], column, columns, map.width())};
    const int64_t image = map.checked_image(numbers[0]);
    map.count_pixels(static_cast<double>(element_count(extents(pixels))));
    std::ranges::fill(bin, is_empty(pixels) ? 0 : -INFINITY);
    for_each_index(pixels, [&](const Index& at) {
      const float* pixel = map.pixel(image, at[0], at[1]);
      for (size_t i = 0; i < bin.size(); ++i) bin[i] = std::max(bin[i], pixel[i]);
    });
  };
  result = pool_bins(map, boxes.shape()[0], rows, columns, pool);
  return result.type();
}

}  // namespace convserve
