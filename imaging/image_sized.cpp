#include "imaging/image_sized.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace convserve {
namespace {

// The two cells of a result between which an image's pixel lies, on one axis.
struct Between {
  int64_t low = 0;
  int64_t high = 0;
  float share_of_high = 0;

  int64_t nearest() const { return share_of_high < 0.5F ? low : high; }
};

struct AxisMapping {
  int64_t cells;
  int64_t pixels;
  double scale;
  double offset;

  // None for one that the result does not reach. Cells that show only a letterbox are never read.
  std::optional<Between> operator()(int64_t pixel) const {
    constexpr double kRounding = 1e-6;
    const auto cell_at = [&](double position) { return (position - offset) / scale; };
    const double centre = cell_at(static_cast<double>(pixel) + 0.5) - 0.5;
    const auto count = static_cast<double>(cells);
    if (centre <= -1 + kRounding || centre >= count - kRounding) return std::nullopt;
    const double first = std::clamp(std::floor(cell_at(0) + kRounding), 0.0, count - 1);
    const double last = std::clamp(std::ceil(cell_at(static_cast<double>(pixels)) - kRounding) - 1,
                                   first, count - 1);
    const double inside = std::clamp(centre, first, last);
    return Between{static_cast<int64_t>(inside), static_cast<int64_t>(std::ceil(inside)),
                   static_cast<float>(inside - std::floor(inside))};
  }
};

size_t row_axis_of(ChannelAxis channels) { return channels == ChannelAxis::First ? 2 : 1; }

// Holds one line at a time: a row of one channel, or with channels last a row of all of them.
class ImageSizedBytes : public ByteBuffer {
 public:
  ImageSizedBytes(const Tensor& result, ChannelAxis channels, std::span<const Provenance> sources)
      : values_(is_floating(result.dtype()) ? result.converted(DType::Float32) : result),
        type_(at_size(result.type(), channels, sources[0].size)),
        image_(sources[0].size),
        cells_{result.shape()[row_axis_of(channels)], result.shape()[row_axis_of(channels) + 1]},
        planes_(channels == ChannelAxis::First ? result.shape()[1] : 1),
        depth_(channels == ChannelAxis::Last ? result.shape()[3] : 1) {
    for (const Provenance& source : sources) mappings_.push_back(source.mapping);
  }

  int64_t size() const override { return type_.bytes(); }
  void write(int64_t /*offset*/, std::span<const std::byte> /*from*/) override {
    fail(Code::Internal, "a result was written to");
  }

  void read(int64_t offset, std::span<std::byte> to) override {
    const int64_t line_bytes = image_.width * depth_ * size_of(type_.dtype);
    while (!to.empty()) {
      const Tensor values = line(offset / line_bytes);
      const int64_t length = std::min(line_bytes - (offset % line_bytes), std::ssize(to));
      std::memcpy(to.data(), values.data() + (offset % line_bytes), length);
      to = to.subspan(length);
      offset += length;
    }
  }

 private:
  Tensor line(int64_t number) {
    const int64_t sample = number / planes_ / image_.height;
    const ImageMapping& mapping = mappings_[sample];
    if (std::exchange(sample_, sample) != sample) {
      const AxisMapping across{cells_.width, image_.width, mapping.scale_x, mapping.offset_x};
      columns_.clear();
      for (int64_t x = 0; x < image_.width; ++x) columns_.push_back(across(x));
    }
    const AxisMapping down{cells_.height, image_.height, mapping.scale_y, mapping.offset_y};
    const std::optional<Between> rows = down(number / planes_ % image_.height);
    const int64_t first_row = ((sample * planes_) + (number % planes_)) * cells_.height;
    const auto pixel = [&](int64_t row, int64_t column) {
      return (((first_row + row) * cells_.width) + column) * depth_;
    };
    Tensor made({values_.dtype(), {image_.width * depth_}});
    const int64_t width = size_of(made.dtype());
    const auto* const from = reinterpret_cast<const float*>(values_.data());
    const bool is_real = is_floating(made.dtype());
    const double no_class = made.dtype() == DType::Bool ? 0 : UINT8_MAX;
    const double no_data = is_real ? std::nan("") : no_class;
    std::byte* to = made.data();
    for (const std::optional<Between>& columns : columns_) {
      const Between row_pair = rows.value_or(Between{});
      const Between between = columns.value_or(Between{});
      for (int64_t i = 0; i < depth_; ++i, to += width) {
        if (!rows || !columns) {
          store_real(made.dtype(), to, no_data);
        } else if (is_real) {
          const auto along = [&](int64_t row) {
            return mix(from[pixel(row, between.low) + i], from[pixel(row, between.high) + i],
                       between);
          };
          *reinterpret_cast<float*>(to) = mix(along(row_pair.low), along(row_pair.high), row_pair);
        } else {
          std::memcpy(to,
                      values_.data() + ((pixel(row_pair.nearest(), between.nearest()) + i) * width),
                      width);
        }
      }
    }
    return made.converted(type_.dtype);
  }

  // An infinity stays one.
  static float mix(float low, float high, const Between& place) {
    return low == high ? low : (low * (1 - place.share_of_high)) + (high * place.share_of_high);
  }

  Tensor values_;
  TensorType type_;
  ImageSize image_;
  ImageSize cells_;
  int64_t planes_;
  int64_t depth_;
  std::vector<ImageMapping> mappings_;
  // For each of that sample's columns.
  int64_t sample_ = -1;
  std::vector<std::optional<Between>> columns_;
};

}  // namespace

TensorType at_size(TensorType result, ChannelAxis channels, ImageSize size) {
  if (result.shape.size() != (channels == ChannelAxis::None ? 3 : 4) || result.bytes() == 0) {
    reject("to_image_size needs a batch of images, but it is {}", format_shape(result.shape));
  }
  result.shape[row_axis_of(channels)] = size.height;
  result.shape[row_axis_of(channels) + 1] = size.width;
  return result;
}

StoredTensor at_image_size(const Tensor& result, ChannelAxis channels,
                           std::span<const Provenance> sources) {
  const TensorType type = at_size(result.type(), channels, sources[0].size);
  const AxisOrder rows_first =
      with_first(with_first(row_major_order(type.shape.size()), row_axis_of(channels)), 0);
  return {type, rows_first, std::make_shared<ImageSizedBytes>(result, channels, sources)};
}

}  // namespace convserve
