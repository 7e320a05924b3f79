#pragma once

#include <vector>

#include "backends/cuda/functors/maps.h"
#include "graph/layout.h"
#include "graph/ops/elementwise.h"

// From views to the grids and walks of functors.
namespace convserve::cuda {

// A view with its memory, whose element type overrides the view's.
struct Located {
  View view;
  Elements elements;

  Located(const View& of, const std::byte* data) : Located(of, data, of.dtype) {}
  Located(View of, const std::byte* data, DType element)
      : view(std::move(of)), elements{const_cast<std::byte*>(data), element} {}

  Located part(const Box& box) const;
  // As it is read for each element of `output`'s region, by NumPy's rule.
  Located broadcast_to(const View& output) const;
};

// Visits `axes` of `shape`, which are given outermost first, merging those that all strides allow.
// Sets one list of steps for each list of strides.
Grid make_grid(const Shape& shape, const AxisOrder& axes,
               const std::vector<std::pair<const Strides*, Steps*>>& walks);

CopyFunctor copy_functor(const View& from, const std::byte* source, const View& to,
                         std::byte* target);

// A chain of steps on one output. Its inputs are broadcast.
class MapChain {
 public:
  // Without an input, the chain starts from zero.
  MapChain(Located output, const std::optional<Located>& input);

  MapChain& then(const Unary& op);
  MapChain& then(Binary::Kind kind, const Located& operand);
  FloatMapFunctor functor() const;

 private:
  FloatMapFunctor functor_;
  Located output_;
  // Those of the input, then of each step.
  std::vector<Strides> strides_;
};

}  // namespace convserve::cuda
