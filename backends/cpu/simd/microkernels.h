#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "graph/ops/kinds.h"

// The innermost loops of our own layers. They are written once with Highway and compiled for each
// instruction set; everything that calls them is plain C++. Pitches count floats.

namespace convserve::cpu {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kCacheLine = 64;
constexpr int64_t kLineFloats = kCacheLine / kFloatBytes;

// A layer's channels-last output, with the steps that are applied in registers on the way to it:
// clamp(sum + bias + residual).
struct Destination {
  float* data;
  int64_t pitch;
  const float* bias;
  // May be null.
  const float* residual;
  int64_t residual_pitch;
  float low;
  float high;
};

// Any other step of an epilogue. It runs in place, while the pixels are still in cache.
struct LateStep {
  // Null for a unary step.
  const float* operand;
  // Zero unless the operand has a value for each pixel.
  int64_t operand_pitch;
  bool is_scalar;
  BinaryKind binary;
  UnaryKind unary;
  float alpha;
  float beta;
};

// Some channels of some pixels of a destination. If they fill no whole number of vectors, the last
// vector is moved back to overlap the one before it, where there is one.
struct Patch {
  // Numbered through the whole destination. Winograd's tiles have -1 where they overhang it.
  const int64_t* pixels;
  int64_t pixel_count;
  int64_t channel;
  int64_t channels;
};

// Memory that will be needed next. A product fetches a little at each step of its depth, and moves
// `next` on, so that the fetching hides behind the arithmetic.
struct Prefetch {
  uintptr_t next;
  int64_t step;
};

// Some pixels times one slice of a block of filters. Their count is a multiple of the function's
// rows.
struct IgemmArguments {
  // For each tap, where each pixel reads. A tap is skipped if all of them read `padding`.
  const float* const* sources;
  int64_t sources_pitch;
  // For `even_igemms`, which look up only the first pixel: how much further each next one reads.
  // Their pixels are neighbours in the destination.
  int64_t source_step;
  const float* padding;
  // Each tap's place among the filters'.
  std::span<const int64_t> taps;
  int64_t first_input;
  int64_t depth;
  const float* filters;
  // Adds to what the destination holds, instead of to the bias.
  bool continues;
  // Where nothing else has brought the patch and its residual into cache.
  bool fetches_patch;
  const Destination* destination;
  Patch patch;
  Prefetch prefetch;
};

// Some pixels times a few rows of neighbouring filter blocks, passing over the inputs that are
// zero.
struct SparseProduct {
  static constexpr size_t kMostBlocks = 6;

  const float* const* sources;
  int64_t first_input;
  // For each pixel, a bit for each input from there on that is not zero.
  const uint64_t* nonzeros;
  // For each block: the first input's row, and that of the next call, which is fetched meanwhile.
  std::array<const float*, kMostBlocks> filters;
  std::array<uintptr_t, kMostBlocks> next_filters;
  int64_t next_lines;
  // [pixel][lane of the blocks]. The first call starts from the bias, and the last one finishes.
  float* sums;
  bool is_first;
  bool is_last;
  const Destination* destination;
  Patch patch;
};

// Winograd's F(4x4, 3x3) reads 6x6 pixels for each tile of 4x4, and needs 36 products.
constexpr int64_t kTileSide = 4;
constexpr int64_t kTileReach = 6;
constexpr int64_t kTileProducts = kTileReach * kTileReach;
constexpr int64_t kTileTaps = 9;

// Some channels of one tile's 6x6 pixels, and how their transform is to be stored.
struct TileInputs {
  const float* const* pixels;
  // Four of those pixels, of which every output reads at least one.
  std::array<const float*, 4> central;
  // For each channel: what its energy counts for, which follows that of its filters.
  const float* weights;
  // The most that one lane of a central pixel's energy may count for.
  float most_central;
  int64_t first_channel;
  int64_t channels;
  int64_t vector_pitch;
  int64_t product_pitch;
};

// A few of the 36 products, for some tiles. Their count is a multiple of the function's rows.
struct TileProduct {
  // [product][vector of channels][tile][lane]
  const float* inputs;
  int64_t inputs_pitch;
  int64_t vector_pitch;
  // [product][channel][lane of the filter block]
  const float* filters;
  int64_t filters_pitch;
  // [product][tile][lane of the filter block]
  float* sums;
  int64_t sums_pitch;
  int64_t products;
  int64_t tiles;
  int64_t depth;
  bool continues;
  Prefetch prefetch;
};

// The same evenly spaced pixels in a few output rows of a layer whose groups are narrow.
struct DepthwiseRows {
  static constexpr int64_t kMostRows = 7;
  struct Row {
    // Column 0 of the first tap row that is not padding.
    const float* input;
    int64_t tap_rows;
    // That tap row of the filters, which are [vector of channels][tap row][input][tap][lane].
    const float* filters;
    int64_t first_pixel;
  };

  std::span<const Row> rows;
  int64_t tap_row_pitch;
  int64_t columns;
  int64_t column_pitch;
  // What the first pixel's first tap reads; negative in the padding.
  int64_t first_column;
  int64_t filters_pitch;
  int64_t pixel_step;
  int64_t pixel_count;
  int64_t channels;
  // A group's inputs, which are as many as its outputs.
  int64_t group_size;
};

// Part of one output row of a pooling or an interpolation.
struct StencilRow {
  // The evenly spaced input positions that one output position reads.
  struct Span {
    int64_t offset = 0;
    int64_t count = 1;
    int64_t first_weight = 0;
  };
  struct Source {
    int64_t offset;
    float weight;
  };

  // Floats or bytes. Offsets and pitches count elements.
  const std::byte* input;
  // What is taken off a byte before it is weighted.
  float zero_point;
  std::span<const Source> sources;
  // One for each pixel.
  std::span<const Span> spans;
  const float* weights;
  // Zero when a span's taps share one weight.
  int64_t weight_step;
  int64_t tap_pitch;
  // Floats, unless it takes the maxima of bytes.
  std::byte* output;
  int64_t output_pitch;
  int64_t channels;
};

// A matrix, of which each row lies together.
template <class Element>
struct Matrix {
  Element* data;
  int64_t pitch;
};

struct Microkernels {
  static constexpr int kMostVectors = 4;
  static constexpr int kMostRows = 12;
  // Indexed by a filter block's vectors, then by pixels or tiles.
  template <class Arguments>
  struct Family {
    std::array<int64_t, kMostVectors + 1> most_rows;
    std::array<std::array<void (*)(Arguments&), kMostRows + 1>, kMostVectors + 1> functions;
  };
  using Depthwise = void (*)(const DepthwiseRows&, const Destination&);

  // As in "AVX2".
  const char* name;
  int64_t lanes;
  int64_t most_vectors;

  Family<IgemmArguments> igemms;
  Family<IgemmArguments> even_igemms;
  // For few outputs: a vector has half as many, each with a lane for two neighbouring inputs.
  Family<IgemmArguments> pair_igemms;
  Family<IgemmArguments> even_pair_igemms;
  // For very few outputs: the lanes run along the depth, and the first index counts outputs.
  Family<IgemmArguments> dot_igemms;
  Family<TileProduct> tile_products;

  // Indexed by filter blocks, which have `most_vectors` each; null past the most that fit.
  std::array<void (*)(const SparseProduct&), SparseProduct::kMostBlocks + 1> sparse_products;
  // The most inputs that one of those takes.
  int64_t sparse_depth;
  // Sets a mask for each source, of up to 64 inputs, and returns how many bits that set in all.
  int64_t (*find_nonzeros)(std::span<const float* const> sources, int64_t first_input,
                           int64_t depth, uint64_t* nonzeros);

  // From 6x6 pixels to one tile of a TileProduct's `inputs`. False if they differ too much in
  // size for the result to be accurate, or one is not finite.
  bool (*transform_input)(const TileInputs&, float* inputs);
  // From `count` floats of each of nine taps to 36 products.
  void (*transform_filters)(const float* taps, int64_t taps_pitch, int64_t count, float* filters,
                            int64_t pitch);
  // From one tile of `sums` to 4x4 pixels.
  void (*transform_output)(const float* sums, int64_t pitch, const Destination&, const Patch&);

  // Null for a form that there is none for.
  Depthwise (*depthwise)(int64_t tap_columns, int64_t stride, int64_t group_size);

  void (*take_maxima)(const StencilRow&);
  void (*take_weighted_sums)(const StencilRow&);
  void (*take_maxima_of_bytes)(const StencilRow&);
  void (*take_weighted_sums_of_bytes)(const StencilRow&);
  // `from` has that many rows and columns.
  void (*transpose)(Matrix<const float> from, Matrix<float> to, int64_t rows, int64_t columns);

  void (*apply_late_steps)(std::span<const LateStep> steps, const Destination&, const Patch&);

  // Each of these two may write where it reads. A unary step must be an activation.
  void (*activate)(const LateStep& step, const float* from, float* to, int64_t count);
  void (*softmax)(const float* from, float* to, int64_t rows, int64_t length, bool logarithm);
};

// For the widest instruction set that this processor has.
const Microkernels& best_microkernels();

}  // namespace convserve::cpu
