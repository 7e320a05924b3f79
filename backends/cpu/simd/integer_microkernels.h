#pragma once

#include <vector>

#include "backends/cpu/simd/microkernels.h"

// The innermost loops for quantised tensors. A lane holds one 32-bit sum, and each step of a
// product adds to it the products of four bytes, or of two 16-bit words. Every sum is exact.

namespace convserve::cpu {

constexpr int64_t kLaneBytes = 4;
// Parameters for each channel go on for this many past the last, so that whole vectors can be read.
constexpr int64_t kSpareChannels = 64;

// Without VNNI, half of the work is widening products of bytes. A *short sum* therefore adds this
// many steps in 16 bits, and widens once. In the filters, these steps are led by one more, whose
// words are added too, to bring the sums into range. If the weights are too large for that, its
// first byte is kNoShortSum.
constexpr int64_t kShortSumSteps = 4;
constexpr std::byte kNoShortSum{1};

// From sums to bytes. In units of the output's scale, x = sum * multiplier + bias. With a residual,
// x may then be rounded and scaled, and the residual's bytes are added. Every address is that of
// the first channel that is being computed.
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
  uint8_t* output;
  int64_t pitch;
  // Each is repeated to fill a lane: two words, or four bytes.
  int32_t zero_points;
  int32_t lowest_bytes;
  int32_t highest_bytes;
  // No x can pass 32 bits, and those bounds are a byte's own. Most layers are spared both checks
  // so.
  bool only_saturates;
};

// Some pixels times one block of filters. Their count is a multiple of the function's rows.
struct IntegerProduct {
  struct Segment {
    // In bytes, from `offset` past a pixel's address.
    int64_t first_input;
    // Of the filters.
    int64_t first_step;
  };

  // Each pixel reads `steps` lanes from each of the segments.
  const std::byte* const* pixels;
  int64_t pixel_count;
  int64_t offset;
  std::span<const Segment> segments;
  int64_t steps;
  // [step][lane of the block]
  const std::byte* filters;
  // What the sums start from. Null to go on from what they hold.
  const int32_t* start;
  // [pixel][lane of the block]
  int32_t* sums;
  int64_t sums_pitch;
  // If there is one, the sums are not stored, and go from their registers to this many channels of
  // these pixels of its output.
  const Requantization* requantization = nullptr;
  const int64_t* outputs = nullptr;
  int64_t channels = 0;
  // Winograd's convolution makes many such products at once, each this much further on.
  int64_t products = 1;
  int64_t offset_step = 0;
  int64_t filters_step = 0;
  int64_t sums_step = 0;
  // For IntegerMicrokernels::crosswise, as [pixel][product]. Its `start` is [product][lane].
  const int32_t* pixel_terms = nullptr;
  Prefetch prefetch;
};

// Part of a row of an image. The padding is one pixel, with a pitch of zero.
using ByteRow = Matrix<const uint8_t>;

// Part of a row of outputs of a layer whose groups are so narrow that each lane reads its own
// inputs. A block is as many channels as a vector has bytes, and has four vectors of sums.
struct DepthwiseRow {
  // Neighbouring taps in as many rows as the function takes at once. With tap t, pixel p reads
  // column p * stride + t, and the rows hold the columns from `begin` to `end`. Their addresses are
  // those of the first of these.
  struct Taps {
    std::array<ByteRow, kLaneBytes> rows;
    int64_t begin;
    int64_t end;
  };

  std::span<const Taps> taps;
  const uint8_t* padding;
  int64_t pixels;
  // From the addresses above. The last block is read whole.
  int64_t first_channel;
  int64_t channels;
  // The channels of a group.
  int64_t group;
  // [block][taps][step through a group][tap][lane of the block]
  const std::byte* filters;
  const int32_t* start;
  // Its multipliers and biases are in the order of the lanes, and it has no residual. Without one,
  // a single block goes to `sums`, as [pixel][channel].
  const Requantization* requantization;
  int32_t* sums;
};

struct DepthwiseFunction {
  bool is_grouped;
  int64_t rows;
  int64_t taps;
  int64_t stride;
  void (*run)(const DepthwiseRow&);
};

// The channel of its block that a lane computes. These orders need no shuffle across 16 bytes.
constexpr int64_t channel_of_lane(int64_t vector, int64_t lane, bool is_grouped) {
  return is_grouped ? (4 * lane) + vector : (lane / 4 * 16) + (4 * vector) + (lane % 4);
}

// All that depends on the instruction that multiplies.
struct IntegerProducts {
  // The inputs in a lane: four bytes, or two words.
  int64_t depth;
  // Past this size of weight, its sums would be wrong.
  int32_t largest_weight;
  // Whether each segment of `dense` starts with as many short sums as it has steps for.
  bool has_short_sums;
  // Every lane of a pixel reads the same inputs.
  Microkernels::Family<IntegerProduct> dense;
  // For either kind of layer, the last has one tap, and so suits any window.
  std::span<const DepthwiseFunction> depthwise;
  // Copies part of a row as bytes or words.
  void (*stage)(ByteRow from, int64_t pixels, int64_t channels, Matrix<std::byte> to);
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

struct IntegerMicrokernels {
  // As in "AVX2", and whether it uses VNNI.
  const char* name;
  bool has_vnni;
  // With VNNI: whether additions have units of their own, which makes Winograd's transforms cheap.
  bool adds_beside_products;
  int64_t lanes;
  int64_t most_vectors;

  IntegerProducts words;
  // Its largest weight is below zero if there is no such instruction.
  IntegerProducts bytes;

  void (*copy)(ByteRow from, int64_t pixels, int64_t channels, Matrix<std::byte> to);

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

  // Like `words.dense` for Winograd's products, with fewer multiplications and more additions. The
  // first crossed_vectors() of a block also gain the products of neighbouring steps, of the inputs
  // and of the filters, which the caller gives it to take off. Null without AVX-512 and VNNI.
  Microkernels::Family<IntegerProduct> crosswise;
  // Those of one tile's inputs, for each product. The steps fill whole vectors.
  void (*multiply_neighbours)(Matrix<const std::byte> inputs, int64_t steps, int32_t* terms);

  // For at most `most_vectors`. It has a row of sums for each pixel of the patch.
  void (*requantize)(Matrix<const int32_t> sums, const Requantization&, const Patch&);
  // These matrices do too, and their pitch is whole pairs of vectors.
  void (*scale_sums)(Matrix<const int32_t> sums, const Requantization&, const Patch&, float* to);
  void (*read)(const Elements&, const Patch&, Matrix<float> to);
  void (*write)(Matrix<const float> from, const ElementsOut&, const Patch&);
  // For Add, Sub, Mul, Div and PRelu, on whole vectors. The result replaces `a`.
  void (*combine)(BinaryKind kind, float* a, const float* b, int64_t count);
  // It may write where it reads.
  void (*look_up)(const uint8_t* table, ByteRow from, Matrix<uint8_t> to, const Patch&);
};

constexpr int64_t crossed_vectors(int64_t vectors) { return vectors - 1; }

constexpr int64_t kLargestWinogradSum = int64_t{1} << 25;

// Those that this processor can run with its widest vectors. The first is the fastest.
const std::vector<IntegerMicrokernels>& integer_microkernels();

}  // namespace convserve::cpu
