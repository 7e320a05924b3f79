#pragma once

#include <optional>

#include "graph/passes/any_size.h"
#include "graph/passes/excerpt.h"
#include "graph/passes/passes.h"
#include "imaging/image_input.h"

namespace convserve {

// Where an image-shaped output lies on the image that the model was given.
struct OutputGrid {
  size_t row_axis = 2;
  size_t column_axis = 3;
  ImageSize size;
  ImageMapping mapping;
};

// What a graph does with images of different sizes, found by specialising it.
class SizeRules {
 public:
  // The graph must outlive it. The images have one size, and other inputs keep theirs.
  SizeRules(const Graph& graph, std::vector<BoundInput> inputs, std::vector<ImageAxes> images)
      : graph_(graph), inputs_(std::move(inputs)), images_(std::move(images)) {}

  ImageSize size() const;
  bool runs(ImageSize size) const { return output_shapes(size).has_value(); }
  // The least number to whose multiples size() can be rounded up so that it runs.
  std::optional<int64_t> multiple() const;
  // For each output, at a size that runs.
  std::vector<std::optional<OutputGrid>> grids(ImageSize size) const;
  // The rows and columns of the images that the excerpt's outputs read.
  Box footprint(const Excerpt& excerpt) const;
  // For a size that does not run: a sentence that names the nearest that do, if there are any.
  std::string advice() const;

 private:
  std::vector<BoundInput> inputs_at(ImageSize size) const;
  std::optional<std::vector<Shape>> output_shapes(ImageSize size) const;

  const Graph& graph_;
  std::vector<BoundInput> inputs_;
  std::vector<ImageAxes> images_;
};

ImageSize rounded_up(ImageSize size, int64_t multiple);

}  // namespace convserve
