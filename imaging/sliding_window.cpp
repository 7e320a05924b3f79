#include "imaging/sliding_window.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace convserve {
namespace {

std::array<int64_t, 3> as_three(const Shape& sizes, int64_t middle = 1) {
  return {sizes.front(), sizes.size() == 3 ? sizes[1] : middle, sizes.back()};
}

// For each position of the result, at the nearest position of the tile.
std::vector<float> gaussian_along(int64_t tile, int64_t made) {
  std::vector<float> weights(made);
  const double sigma = static_cast<double>(tile) / 8;
  for (int64_t i = 0; i < made; ++i) {
    const int64_t position = ((2 * i) + 1) * tile / (2 * made);
    const double distance =
        (static_cast<double>(position) - (static_cast<double>(tile - 1) / 2)) / sigma;
    weights[i] = static_cast<float>(std::exp(-distance * distance / 2));
  }
  return weights;
}

}  // namespace

Index tile_starts(int64_t length, int64_t tile, double overlap) {
  if (length <= tile) return {-((tile - length) / 2)};
  const int64_t step =
      std::max<int64_t>(static_cast<int64_t>(static_cast<double>(tile) * (1 - overlap)), 1);
  Index starts;
  for (int64_t start = 0; start < length - tile; start += step) starts.push_back(start);
  starts.push_back(length - tile);
  return starts;
}

Blender::Blender(const Tiling& tiling, const Shape& image, const TensorType& made,
                 ChannelAxis channels)
    : spatial_rank_(image.size()),
      place_(made.shape.size() == 3 ? ChannelAxis::None : channels),
      tile_(as_three(tiling.size)),
      image_(as_three(image)) {
  const Shape sizes = made.shape.size() >= 3 ? spatial_sizes(made.shape, place_) : Shape{};
  const auto is_a_multiple = [](int64_t a, int64_t b) {
    return a > 0 && (a % b == 0 || b % a == 0);
  };
  if (!std::ranges::equal(sizes, tiling.size, is_a_multiple)) {
    reject(
        "{} is not a map of a tile of {}, at a whole scale, so it cannot be blended; a detector "
        "needs `objects`",
        format_shape(made.shape), format_shape(tiling.size));
  }
  if (!is_floating(made.dtype))
    reject("{} cannot be blended; export the model with its scores, and ask for argmax",
           name_of(made.dtype));
  channels_ = channel_count(made.shape, place_);
  made_ = as_three(sizes);
  for (size_t axis = 0; axis < size_.size(); ++axis) {
    const int64_t padding = std::max<int64_t>(tile_[axis] - image_[axis], 0) / 2;
    const int64_t end = image_[axis] < tile_[axis] ? -scaled(axis, -padding - image_[axis])
                                                   : scaled(axis, image_[axis]);
    size_[axis] = std::max<int64_t>(end + scaled(axis, -padding), 1);
  }

  constexpr float kLeastWeight = 1e-3F;
  weights_.assign(element_count(sizes), 1);
  if (tiling.blend == Blend::Constant) return;
  auto weight = weights_.begin();
  const std::vector<float> down = gaussian_along(tile_[1], made_[1]);
  const std::vector<float> across = gaussian_along(tile_[2], made_[2]);
  for (const float z : gaussian_along(tile_[0], made_[0])) {
    for (const float y : down) {
      for (const float x : across) *weight++ = std::max(z * y * x, kLeastWeight);
    }
  }
}

TensorType Blender::type(int64_t samples) const {
  Shape shape = {samples, size_[0], size_[1], size_[2]};
  if (spatial_rank_ == 2) shape.erase(shape.begin() + 2);
  if (place_ != ChannelAxis::None)
    shape.insert(place_ == ChannelAxis::Last ? shape.end() : shape.begin() + 1, channels_);
  return {DType::Float32, shape};
}

AxisOrder Blender::order() const {
  AxisOrder order = row_major_order(type(1).shape.size());
  if (place_ == ChannelAxis::First) std::swap(order[1], order[2]);
  return order;
}

double Blender::scale(size_t axis) const {
  const size_t own = axis + 1 == spatial_rank_ ? 2 : axis;
  return static_cast<double>(tile_[own]) / static_cast<double>(made_[own]);
}

int64_t Blender::working_bytes() const {
  return TensorType{DType::Float32,
                    {std::min(made_[0], size_[0]), size_[1], size_[2], channels_ + 1}}
      .bytes();
}

// A start before the image is padding, which MONAI cuts off at the nearest position.
int64_t Blender::scaled(size_t axis, int64_t start) const {
  if (start >= 0) return checked_multiply(start, made_[axis]) / tile_[axis];
  return std::llrint(static_cast<double>(start * made_[axis]) / static_cast<double>(tile_[axis]));
}

void Blender::add(const Tensor& tiles, int64_t sample, const Index& start) {
  Triple corner = as_three(start, 0);
  Box inside;
  for (size_t axis = 0; axis < corner.size(); ++axis) {
    corner[axis] = scaled(axis, corner[axis]);
    inside.push_back(overlap({0, made_[axis]}, {-corner[axis], size_[axis] - corner[axis]}));
  }
  const int64_t area = size_[1] * size_[2];
  while (first_slice_ + std::ssize(slices_) < corner[0] + inside[0].end)
    slices_.push_back({std::vector<float>(channels_ * area), std::vector<float>(area)});

  const int64_t positions = std::ssize(weights_);
  const float* const values = tiles.elements<float>().data() + (sample * positions * channels_);
  const int64_t count = inside[2].size();
  for_each_index({inside[0], inside[1]}, [&](const Index& at) {
    Slice& slice = slices_[corner[0] + at[0] - first_slice_];
    const int64_t from = (((at[0] * made_[1]) + at[1]) * made_[2]) + inside[2].begin;
    const int64_t to = ((corner[1] + at[1]) * size_[2]) + corner[2] + inside[2].begin;
    const float* const weights = &weights_[from];
    for (int64_t x = 0; x < count; ++x) slice.weights[to + x] += weights[x];
    for (int64_t channel = 0; channel < channels_; ++channel) {
      float* const sums = &slice.sums[(channel * area) + to];
      if (place_ == ChannelAxis::Last) {
        for (int64_t x = 0; x < count; ++x)
          sums[x] += weights[x] * values[((from + x) * channels_) + channel];
      } else {
        const float* const row = values + (channel * positions) + from;
        for (int64_t x = 0; x < count; ++x) sums[x] += weights[x] * row[x];
      }
    }
  });
}

void Blender::write_slice(Slice& slice, const StoredTensor& target) const {
  const size_t area = slice.weights.size();
  for (size_t first = 0; first < slice.sums.size(); first += area) {
    for (size_t i = 0; i < area; ++i) slice.sums[first + i] /= slice.weights[i];
  }
  View view = View::row_major(target.type());
  const AxisOrder order = this->order();
  view.region[order[1]] = {first_slice_, first_slice_ + 1};
  view.strides = dense_strides(
      view.shape(), place_ == ChannelAxis::Last ? with_first(order, order.back()) : order);
  if (Pipe* pipe = target.pipe()) pipe->wait_until_writable();
  target.write(view, reinterpret_cast<const std::byte*>(slice.sums.data()));
  target.publish(view.region);
}

void Blender::write_before(std::optional<int64_t> start, const StoredTensor& target) {
  for (; !slices_.empty() && (!start || first_slice_ < scaled(0, *start)); ++first_slice_) {
    write_slice(slices_.front(), target);
    slices_.pop_front();
  }
  if (!start) first_slice_ = 0;
}

}  // namespace convserve
