#pragma once

#include <vector>

#include "backends/cpu/simd/microkernels.h"

// The innermost loops for quantised tensors. A lane holds one 32-bit sum, and each step of a
// product adds to it the products of four bytes, or of two 16-bit words. Every sum is exact.

namespace convserve::cpu {

constexpr int64_t kLaneBytes = 4;
// Parameters for each channel go on for this many past the last, so that whole vectors can be read.
constexpr int64_t kSpareChannels = 64;

// Some pixels times one block of filters. Their count is a multiple of the function's rows.
struct IntegerProduct {
  // Each pixel reads `steps` lanes from each of the segments, which count in bytes from
  // `offset` past its address.
  const std::byte* const* pixels;
  int64_t pixel_count;
  int64_t offset;
  std::span<const int64_t> segments;
  int64_t steps;
  // [segment][step][lane of the block]
  const std::byte* filters;
  // What the sums start from. Null to go on from what they hold.
  const int32_t* start;
  // [pixel][lane of the block]
  int32_t* sums;
  int64_t sums_pitch;
  // Winograd's convolution makes many such products at once, each this much further on.
  int64_t products = 1;
  int64_t offset_step = 0;
  int64_t filters_step = 0;
  int64_t sums_step = 0;
  Prefetch prefetch;
};

// Part of a row of an image. The padding is one pixel, with a pitch of zero.
using ByteRow = Matrix<const uint8_t>;

// All that depends on the instruction that multiplies.
struct IntegerProducts {
  using Stage = void (*)(const ByteRow* rows, int64_t pixels, int64_t channels,
                         Matrix<std::byte> to);

  // The inputs in a lane: four bytes, or two words.
  int64_t depth;
  // Past this size of weight, its sums would be wrong.
  int32_t largest_weight;
  // Every lane of a pixel reads the same inputs.
  Microkernels::Family<IntegerProduct> dense;
  // Each lane reads its own channel. It has one step, and two vectors.
  Microkernels::Family<IntegerProduct> depthwise;
  // Copies one row as bytes or words.
  Stage stage;
  // Puts each channel of `depth` rows into one lane.
  Stage interleave;
};

// Floats or quantised bytes to be read. Pitches and steps count elements.
struct Elements {
  const std::byte* data;
  // Between pixels, and between a pixel's channels.
  int64_t pitch;
  int64_t step;
  bool are_bytes;
  float scale;
  float zero_point;
};

// The same to be written. A pixel's channels are neighbours.
struct ElementsOut {
  std::byte* data;
  int64_t pitch;
  bool are_bytes;
  // For channel c, at c * parameter_step, and then kSpareChannels more.
  const float* scales;
  const int16_t* zero_points;
  int64_t parameter_step;
  uint8_t low;
  uint8_t high;
};

// From sums to the output's steps: x = sum * multiplier + bias. With a residual, x may then be
// rounded and scaled, and the residual's bytes are added.
struct Requantization {
  const float* multipliers;
  const float* biases;
  bool rounds;
  float low;
  float high;
  float factor;
  // May be null.
  const uint8_t* residual;
  int64_t residual_pitch;
  float residual_factor;
  float residual_offset;
};

struct IntegerMicrokernels {
  // As in "AVX2", and whether it uses VNNI.
  const char* name;
  bool has_vnni;
  int64_t lanes;
  int64_t most_vectors;

  IntegerProducts words;
  // Its largest weight is below zero if there is no such instruction.
  IntegerProducts bytes;

  // Winograd's F(4x4, 3x3) in whole numbers. Pitches count bytes, and there is a pair of channels
  // in each lane. The inputs are taken about 128, and `channels` is padded to a vector with junk.
  void (*transform_input)(const uint8_t* const* pixels, int64_t channels, Matrix<std::byte> to);
  // From [step][tap][lane][2] bytes to [product][step][lane][2] words.
  void (*transform_filters)(const int8_t* taps, int64_t steps, int64_t vectors,
                            Matrix<std::byte> to);
  // Sets 4x4 pixels of `to` to `start` plus one tile's sums, or adds to them if that is null. It is
  // exact if their true size is below kLargestWinogradSum.
  void (*transform_output)(Matrix<const int32_t> products, int64_t vectors, const int32_t* start,
                           Matrix<int32_t> to);

  // In these, the matrices have a row for each pixel of the patch, and a pitch of whole pairs of
  // vectors.
  void (*requantize)(Matrix<const int32_t> sums, const Requantization&, const ElementsOut&,
                     const Patch&);
  void (*scale_sums)(Matrix<const int32_t> sums, const Requantization&, const Patch&, float* to);
  void (*read)(const Elements&, const Patch&, Matrix<float> to);
  void (*write)(Matrix<const float> from, const ElementsOut&, const Patch&);
  // For Add, Sub, Mul, Div and PRelu, on whole vectors. The result replaces `a`.
  void (*combine)(BinaryKind kind, float* a, const float* b, int64_t count);
  // It may write where it reads.
  void (*look_up)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);
};

constexpr int64_t kLargestWinogradSum = int64_t{1} << 25;

// Those that this processor can run with its widest vectors. The first is the fastest.
const std::vector<IntegerMicrokernels>& integer_microkernels();

}  // namespace convserve::cpu
