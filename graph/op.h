#pragma once

#include <variant>

#include "graph/ops/control.h"
#include "graph/ops/conv.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/grid_sample.h"
#include "graph/ops/host.h"
#include "graph/ops/matmul.h"
#include "graph/ops/movement.h"
#include "graph/ops/pool.h"
#include "graph/ops/quantized.h"
#include "graph/ops/recurrence.h"
#include "graph/ops/reduce.h"
#include "graph/ops/resize.h"
#include "graph/ops/selection.h"
#include "graph/ops/source.h"
#include "graph/ops/views.h"

namespace convserve {

using OpVariant =
    std::variant<Identity, Input, Constant, ShapeOf, Range, Conv, ConvTranspose, Pool, MatMul,
                 Unary, Binary, Where, Cast, ScaleShift, Reduce, InstanceNorm, Moments, LayerNorm,
                 Softmax, Resize, Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Slice, SplitPart,
                 Expand, Concat, Pad, Tile, DepthToSpace, SpaceToDepth, Gather, GatherElements,
                 TopK, If, NonMaxSuppression, NonZero, GatherND, ScatterND, ScatterElements,
                 Accumulate, Unique, JoinSequence, MaxPoolIndices, RoiAlign, MaxRoiPool, Random,
                 Quantize, Dequantize, Lookup, GridSample, Recurrence, Loop, SubnetCall, ResultOf>;

// Its copies and moves are out of line: they take seconds to compile for so many alternatives.
struct Op : OpVariant {
  using OpVariant::OpVariant;
  Op();
  Op(const Op& other);
  Op(Op&& other) noexcept;
  Op& operator=(const Op& other);
  Op& operator=(Op&& other) noexcept;
  ~Op();

  // Null unless a plan has given it quantised bytes to read.
  std::shared_ptr<const Encodings> encodings;
};

template <class... Ops>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

std::string_view name_of(const Op& op);

// Inputs from this index on are parameters, whose values must be known when planning.
size_t first_parameter(const Op& op);
bool runs_on_host(const Op& op);
// Whether it lies in the tail even if it reads only constants.
bool is_never_planned(const Op& op);
// For a resolved operator: whether it only copies elements, so that it can do so in any type.
bool only_moves(const Op& op);

// Resolves the operator in place, lowering it where it has a simpler form.
TensorType resolve(Op& op, const Arguments& inputs);

Box footprint(const Op& op, const FootprintQuery& query);
Shift shift(const Op& op, const ShiftQuery& query);

// Null for an operator that cannot have one.
Epilogue* epilogue_of(Op& op);
const Epilogue* epilogue_of(const Op& op);

}  // namespace convserve
