#pragma once

#include <deque>

#include "graph/geometry/image_axes.h"
#include "imaging/image_config.h"
#include "io/stored_tensor.h"

// Tiles are placed and blended as in MONAI's sliding_window_inference.

namespace convserve {

// Where the tiles start on one axis. The last lies flush with the edge, and one that is longer than
// the image has it in its middle, and so starts before it.
Index tile_starts(int64_t length, int64_t tile, double overlap);

// Adds up one output's tiles, and holds only the slices that are still being blended. A slice is a
// row of an image, or a depth of a volume.
class Blender {
 public:
  // `made` is the output's shape for one tile, and `image` the spatial sizes that the tiles cover.
  // It refuses an output that does not lie on its tile.
  Blender(const Tiling& tiling, const Shape& image, const TensorType& made, ChannelAxis channels);

  // Of the result for so many samples.
  TensorType type(int64_t samples) const;
  // The layout in which it is written from start to end.
  AxisOrder order() const;
  // The image's pixels for each of the result's, on one spatial axis.
  double scale(size_t axis) const;
  int64_t working_bytes() const;

  // `tile` is a batch of float32. Tiles come in the order of their first slices.
  void add(const Tensor& tiles, int64_t sample, const Index& start);
  // Writes the slices before a tile that starts there, or without one all the rest, to a batch of
  // one.
  void write_before(std::optional<int64_t> start, const StoredTensor& target);

 private:
  // Slices, rows and columns. An image's slice has one row.
  using Triple = std::array<int64_t, 3>;

  struct Slice {
    // [channels, rows, columns] and [rows, columns].
    std::vector<float> sums;
    std::vector<float> weights;
  };

  int64_t scaled(size_t axis, int64_t start) const;
  void write_slice(Slice& slice, const StoredTensor& target) const;

  size_t spatial_rank_;
  ChannelAxis place_;
  int64_t channels_ = 1;
  Triple tile_;
  Triple made_{};
  Triple image_;
  Triple size_{};
  // For each position of a tile's result.
  std::vector<float> weights_;
  std::deque<Slice> slices_;
  int64_t first_slice_ = 0;
};

}  // namespace convserve
