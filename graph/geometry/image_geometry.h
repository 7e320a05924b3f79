#pragma once

#include <optional>

#include "graph/geometry/output_grid.h"
#include "graph/rewrites/any_size.h"
#include "graph/rewrites/excerpt.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {

// What a graph does with images of different sizes, found by specialising it.
class ImageGeometry {
 public:
  // The graph must outlive it. The images have one size, and other inputs keep theirs.
  ImageGeometry(const Graph& graph, std::vector<BoundInput> inputs, std::vector<ImageAxes> images)
      : graph_(graph), inputs_(std::move(inputs)), images_(std::move(images)) {}

  ImageSize size() const;
  bool runs(ImageSize size) const { return resolved(size).has_value(); }
  // The least number to whose multiples size() can be rounded up so that it runs.
  std::optional<int64_t> multiple() const;
  // For each output, at a size that runs. `is_only_size` is for a model that takes no other.
  std::vector<std::optional<OutputGrid>> grids(ImageSize size, bool is_only_size) const;
  // The rows and columns of the images that the excerpt's outputs read.
  Box footprint(const Excerpt& excerpt) const;
  // For a size that does not run: a sentence that names the nearest that do, if there are any.
  std::string advice() const;

 private:
  std::vector<BoundInput> inputs_at(ImageSize size) const;
  // Every node keeps its place.
  std::optional<Graph> resolved(ImageSize size) const;

  const Graph& graph_;
  std::vector<BoundInput> inputs_;
  std::vector<ImageAxes> images_;
};

ImageSize rounded_up(ImageSize size, int64_t multiple);

}  // namespace convserve
