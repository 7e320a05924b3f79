#pragma once

#include <algorithm>

#include "backends/cpu/conv/conv_geometry.h"
#include "backends/cpu/simd/microkernels.h"

namespace convserve::cpu {

constexpr int64_t kTilePixels = kTileSide * kTileSide;

// An odd number of cache lines, so that the 36 products do not compete for the same sets.
inline int64_t spread_out(int64_t lanes) {
  return (ceil_divide(lanes, kLineFloats) | 1) * kLineFloats;
}

// Where the 4x4 tiles of a 3x3 layer lie. A dilated layer is treated as interleaved undilated ones.
class WinogradTiles {
 public:
  struct Tile {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  explicit WinogradTiles(const ConvGeometry& geometry)
      : rows_(geometry.rows),
        columns_(geometry.columns),
        images_(geometry.images),
        image_pitch_(geometry.image_pitch),
        down_(count_along(rows_)),
        across_(count_along(columns_)) {}

  static bool suit(const ConvGeometry& geometry) {
    const auto suits = [](const ConvAxis& axis) { return axis.taps == 3 && axis.stride == 1; };
    return geometry.channels.size() == geometry.groups * geometry.outputs &&
           !geometry.is_transposed && suits(geometry.rows) && suits(geometry.columns) &&
           geometry.channel_pitch == 1;
  }

  int64_t count() const { return images_ * down_ * across_; }

  Tile at(int64_t index) const {
    const int64_t row = index / across_;
    return {row / down_, first_output(rows_, row % down_), first_output(columns_, index % across_)};
  }

  // Sets the addresses of a tile's 6x6 inputs.
  template <class Element>
  void find_inputs(const Tile& tile, const Element* input, const Element* padding,
                   const Element** sources) const {
    const ConvAxis rows = rows_;
    const ConvAxis columns = columns_;
    if (reads_inside(rows, tile.y) && reads_inside(columns, tile.x)) {
      fill_square<kTileReach>(sources,
                              input + (tile.image * image_pitch_) +
                                  ((tile.y - rows.pad) * rows.pitch) +
                                  ((tile.x - columns.pad) * columns.pitch),
                              rows.dilation * rows.pitch, columns.dilation * columns.pitch);
      return;
    }
    for (int64_t i = 0; i < kTileReach; ++i) {
      const int64_t y = tile.y - rows.pad + (i * rows.dilation);
      const int64_t start = (tile.image * image_pitch_) + (y * rows.pitch);
      const uint64_t held = y >= 0 && y < rows.inputs ? columns.inputs : 0;
#pragma GCC unroll 6
      for (int64_t j = 0; j < kTileReach; ++j) {
        const int64_t x = tile.x - columns.pad + (j * columns.dilation);
        *sources++ =
            static_cast<uint64_t>(x) < held ? input + (start + (x * columns.pitch)) : padding;
      }
    }
  }

  // Sets the numbers of its 4x4 outputs, as a Patch has them.
  void number_outputs(const Tile& tile, int64_t* pixels) const {
    const ConvAxis rows = rows_;
    const ConvAxis columns = columns_;
    if (writes_inside(rows, tile.y) && writes_inside(columns, tile.x)) {
      fill_square<kTileSide>(pixels,
                             (((tile.image * rows.outputs) + tile.y) * columns.outputs) + tile.x,
                             rows.dilation * columns.outputs, columns.dilation);
      return;
    }
    for (int64_t i = 0; i < kTileSide; ++i) {
      const int64_t y = tile.y + (i * rows.dilation);
      const int64_t start = ((tile.image * rows.outputs) + y) * columns.outputs;
      const int64_t held = y < rows.outputs ? columns.outputs : 0;
#pragma GCC unroll 4
      for (int64_t j = 0; j < kTileSide; ++j) {
        const int64_t x = tile.x + (j * columns.dilation);
        *pixels++ = x < held ? start + x : -1;
      }
    }
  }

 private:
  static bool reads_inside(const ConvAxis& axis, int64_t first) {
    return first >= axis.pad && first - axis.pad + ((kTileReach - 1) * axis.dilation) < axis.inputs;
  }

  static bool writes_inside(const ConvAxis& axis, int64_t first) {
    return first + ((kTileSide - 1) * axis.dilation) < axis.outputs;
  }

  template <int64_t kSide, class T>
  static void fill_square(T* to, T first, int64_t down, int64_t across) {
#pragma GCC unroll 36
    for (int64_t i = 0; i < kSide * kSide; ++i)
      to[i] = first + (i / kSide * down) + (i % kSide * across);
  }

  static int64_t count_along(const ConvAxis& axis) {
    const int64_t span = kTileSide * axis.dilation;
    return (axis.outputs / span * axis.dilation) + std::min(axis.outputs % span, axis.dilation);
  }

  static int64_t first_output(const ConvAxis& axis, int64_t tile) {
    return (tile / axis.dilation * kTileSide * axis.dilation) + (tile % axis.dilation);
  }

  ConvAxis rows_;
  ConvAxis columns_;
  int64_t images_;
  int64_t image_pitch_;
  int64_t down_;
  int64_t across_;
};

}  // namespace convserve::cpu
