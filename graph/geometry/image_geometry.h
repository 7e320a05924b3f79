#pragma once

#include <optional>

#include "graph/geometry/output_grid.h"
#include "graph/rewrites/excerpt.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {

// The multiples that an image's sides may have to be.
constexpr std::array<int64_t, 26> kStrides = {2,  3,   4,   5,   6,   7,   8,   12,  14,
                                              16, 24,  27,  28,  32,  48,  56,  64,  81,
                                              96, 112, 128, 192, 224, 256, 512, 1024};

// Answers what a graph does with images: which sizes run, where each output lies on the image, and
// which pixels a part of an output depends on.
//
// It resolves the graph at other sizes, and reads the operators' footprints and shifts. That takes
// milliseconds, so callers keep the answers in a SizeMemo. The images must have one size, other
// inputs keep theirs, and the graph must outlive this.
class ImageGeometry {
 public:
  ImageGeometry(const Graph& graph, std::vector<BoundInput> inputs, std::vector<ImageAxes> images,
                Evaluator evaluate)
      : graph_(graph),
        inputs_(std::move(inputs)),
        images_(std::move(images)),
        evaluate_(std::move(evaluate)) {}

  ImageSize size() const;
  bool runs(ImageSize size) const { return resolved(size).has_value(); }
  // The least number to whose multiples size() can be rounded up so that it runs.
  std::optional<int64_t> multiple() const;
  // For each output, at a size that runs. `is_only_size` is for a model that takes no other.
  std::vector<std::optional<OutputGrid>> grids(ImageSize size, bool is_only_size) const;
  Graph specialized(const Excerpt& excerpt) const;
  // The rows and columns of the images that such a graph's outputs read.
  Box footprint(const Graph& graph) const;
  // For a size that does not run: a sentence that names the nearest that do, if there are any.
  std::string advice() const;

 private:
  std::vector<BoundInput> inputs_at(ImageSize size) const;
  // Every node keeps its place.
  std::optional<Graph> resolved(ImageSize size) const;

  const Graph& graph_;
  std::vector<BoundInput> inputs_;
  std::vector<ImageAxes> images_;
  Evaluator evaluate_;
};

}  // namespace convserve
