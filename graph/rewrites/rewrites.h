#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace convserve {

// Rewrites for a graph whose shapes are not yet known. Weights are final after these, so that every
// plan shares them. A layer's quantised weights are not folded, and stay bytes.
void fold_constants(Graph& graph, const Evaluator& evaluate);
// Folds into a convolution what can be part of its weights: a BatchNorm or a constant after it, and
// the branches of a sum that filter the same input, as RepVGG's and MobileOne's do in training.
void fold_into_filters(Graph& graph);
// Recognises GELU, SiLU, Mish and HardSwish as exporters spell them out.
void fuse_activations(Graph& graph);

// Marks the inputs whose values, and not only their shapes, decide some node's shape.
std::vector<bool> shape_deciding_inputs(const Graph& graph);

// What a plan is made for: an input's type, and its value if that decides a shape.
struct BoundInput {
  TensorType type;
  std::optional<Tensor> value;
};

// Gives every node its type, evaluates shape arithmetic and resolves every operator.
Graph specialize(Graph graph, const std::vector<BoundInput>& inputs, const Evaluator& evaluate);
// The same, but every node keeps its place. With `goes_on` it does not throw, and gives each node's
// failure, or that of a node that it reads.
std::vector<std::exception_ptr> resolve_nodes(Graph& graph, const std::vector<BoundInput>& inputs,
                                              const Evaluator& evaluate, bool goes_on);

// The value of one resolved node.
Tensor evaluate_node(const Op& op, const std::vector<const Tensor*>& inputs, const TensorType& type,
                     const Evaluator& evaluate);

// For a specialised graph: moves a narrow Pad of zeros into the convolution after it.
void fold_pads(Graph& graph);

// For a specialised graph: where a Concat starts with all of an earlier one's inputs, as DenseNet's
// do, it takes that one's result in their place. The two can then share their memory.
void nest_concats(Graph& graph);

// For a specialised graph, since whether an Add is a residual depends on the shapes: moves
// activations, biases, scales and residuals into the convolution or product before them.
void fuse_epilogues(Graph& graph);

// After fuse_epilogues(), for a device whose convolutions round their inputs to `dtype`: stores a
// value in that type if it is used only through a convolution, and rounding it early does little
// more harm. What reaches an output or a statistic by any other way stays float32.
void round_activations(Graph& graph, DType dtype);

// For a specialised graph: rewrites InstanceNorm and GroupNorm as Moments and element-wise steps,
// so that only the statistics need the whole image.
void expose_statistics(Graph& graph);

// For a specialised graph: rewrites pooling with a tall window so that it holds few whole rows. One
// that covers the image becomes global pooling, and any other pools each row before the columns.
void narrow_pools(Graph& graph);
constexpr int64_t kTallWindow = 16;

}  // namespace convserve
