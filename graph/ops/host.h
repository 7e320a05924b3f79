#pragma once

#include "graph/ops/pool.h"
#include "graph/ops/source.h"

// Operators that no device runs: resolve() computes them. One that reads a request's data starts
// the graph's tail (graph/rewrites/tail.h), and any other is folded when a shape is planned.

namespace convserve {

struct HostOperator {
  static constexpr size_t kDataInputs = 0;
  Tensor result;

  Constant lowered() const { return {result}; }
};

// For a result that may be far larger than the inputs, and so has a limit.
Tensor allocate_result(const TensorType& type);

// Inputs: boxes [N, B, 4], scores [N, classes, B], and perhaps the most boxes for each class, the
// overlap above which a box is dropped, and the score that a box must pass.
struct NonMaxSuppression : HostOperator {
  static constexpr std::string_view kName = "NonMaxSuppression";
  // A box is its centre and size, not two corners.
  bool is_centred = false;

  TensorType resolve(const Arguments& inputs);
};

struct NonZero : HostOperator {
  static constexpr std::string_view kName = "NonZero";

  TensorType resolve(const Arguments& inputs);
};

// Inputs: x, indices.
struct GatherND : HostOperator {
  static constexpr std::string_view kName = "GatherND";
  int64_t batch_axes = 0;

  TensorType resolve(const Arguments& inputs);
};

// How an update meets the element that is there.
enum class ScatterRule : uint8_t { Replace, Add, Mul, Min, Max };

// Inputs of these two: x, indices, updates.
struct ScatterND : HostOperator {
  static constexpr std::string_view kName = "ScatterND";
  ScatterRule rule = ScatterRule::Replace;

  TensorType resolve(const Arguments& inputs);
};

struct ScatterElements : HostOperator {
  static constexpr std::string_view kName = "ScatterElements";
  ScatterRule rule = ScatterRule::Replace;
  int64_t axis = 0;

  TensorType resolve(const Arguments& inputs);
};

// Inputs: x, the axis.
struct Accumulate : HostOperator {
  bool multiplies = false;
  bool exclusive = false;
  bool reverse = false;

  std::string_view name() const { return multiplies ? "CumProd" : "CumSum"; }
  TensorType resolve(const Arguments& inputs);
};

// Groups the equal slices of an axis.
struct Unique : HostOperator {
  // Each group's first slice, each slice's group, or each group's size.
  enum class Part : uint8_t { Firsts, Groups, Counts };
  static constexpr std::string_view kName = "Unique";
  Part part = Part::Firsts;
  int64_t axis = 0;
  // Otherwise the groups come as they first occur.
  bool is_sorted = true;

  TensorType resolve(const Arguments& inputs);
};

// Concatenates or stacks the tensors of a sequence. Inputs: all their elements, one tensor after
// another, and a table whose rows each hold one tensor's rank, its sizes, and then ones.
struct JoinSequence : HostOperator {
  static constexpr std::string_view kName = "ConcatFromSequence";
  static constexpr int64_t kRowLength = kMaxRank + 1;
  int64_t axis = 0;
  bool adds_axis = false;

  TensorType resolve(const Arguments& inputs);
};

// Where in the whole tensor each of a MaxPool's results came from.
struct MaxPoolIndices : HostOperator {
  static constexpr std::string_view kName = "MaxPool";
  Pool pool;
  bool is_column_major = false;

  TensorType resolve(const Arguments& inputs);
};

// These two pool each box into bins, and give [boxes, C, rows, columns]. Their first input is
// [N, H, W, C], as a convolution leaves it, and `scale` takes a box to its pixels.
//
// Further inputs: the boxes' corners [boxes, 4], and the image of each.
struct RoiAlign : HostOperator {
  static constexpr std::string_view kName = "RoiAlign";
  int64_t rows = 1;
  int64_t columns = 1;
  float scale = 1;
  // On each axis of a bin. Zero takes one for each pixel.
  int64_t samples = 0;
  bool is_half_pixel = true;
  bool takes_max = false;

  TensorType resolve(const Arguments& inputs);
};

// Further input: [boxes, 5], each an image and the corners.
struct MaxRoiPool : HostOperator {
  static constexpr std::string_view kName = "MaxRoiPool";
  int64_t rows = 1;
  int64_t columns = 1;
  float scale = 1;

  TensorType resolve(const Arguments& inputs);
};

// Standard normal numbers, or uniform ones from 0 to 1. It is never folded. Input: the shape.
struct Random : HostOperator {
  static constexpr std::string_view kName = "Random";
  bool is_normal = true;
  // With one, every request gets the same numbers.
  std::optional<uint32_t> seed;

  TensorType resolve(const Arguments& inputs);
};

}  // namespace convserve
