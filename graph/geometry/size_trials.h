#pragma once

#include <array>
#include <exception>

#include "graph/geometry/image_axes.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {

// A graph that is resolved three times: for an image, for a taller one and for a wider one. This is
// the one way in which the project learns which axes follow the image, and at what scale, so no
// operator needs a rule for that.
class SizeTrials {
 public:
  enum : uint8_t { kAsGiven, kTaller, kWider, kCount };

  // A side grows by `step`, or without one about doubles.
  SizeTrials(const Graph& graph, const std::vector<BoundInput>& inputs,
             const std::vector<ImageAxes>& images, const Evaluator& evaluate,
             std::optional<int64_t> step = std::nullopt);

  // For the image as it was given. Every node keeps its place.
  const Graph& graph() const { return graphs_[kAsGiven]; }
  const Shape& shape(ValueId id, size_t trial = kAsGiven) const {
    return graphs_[trial].nodes[id].type.shape;
  }
  // Whether every output runs in this trial.
  bool runs(size_t trial) const;
  // False for a node in a branch that is not taken.
  bool runs_as_exported(ValueId id) const { return !failures_[kAsGiven][id]; }
  // Null if it runs in every trial, with one rank.
  std::exception_ptr failure(ValueId id) const;

  // These three are for a node without a failure.
  bool follows_image(ValueId id, size_t axis) const;
  bool follows_both_sides(ValueId id, size_t axis) const;
  bool follows_image(ValueId id) const;

 private:
  std::array<Graph, kCount> graphs_;
  std::array<std::vector<std::exception_ptr>, kCount> failures_;
};

}  // namespace convserve
