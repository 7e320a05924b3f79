#pragma once

#include <array>
#include <exception>

#include "graph/rewrites/any_size.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {

// A graph's shapes at its exported size, on a taller image and on a wider one. They show which axes
// follow the image, with no rule for each operator.
class SizeTrials {
 public:
  static constexpr size_t kCount = 3;

  SizeTrials(const Graph& graph, const std::vector<BoundInput>& exported,
             const std::vector<ImageAxes>& images, const Evaluator& evaluate);

  // Trial 0 is the exported size.
  const Shape& shape(ValueId id, size_t trial = 0) const { return shapes_[trial][id]; }
  // False for a node in a branch that is not taken.
  bool runs_as_exported(ValueId id) const { return !failures_[0][id]; }
  // Null if it runs in every trial, with one rank.
  std::exception_ptr failure(ValueId id) const;

  // These three are for a node without a failure.
  bool follows_image(ValueId id, size_t axis) const;
  bool follows_both_sides(ValueId id, size_t axis) const;
  bool follows_image(ValueId id) const;

 private:
  std::array<std::vector<Shape>, kCount> shapes_;
  std::array<std::vector<std::exception_ptr>, kCount> failures_;
};

}  // namespace convserve
