#pragma once

#include <map>

#include "graph/rewrites/image_steps.h"

namespace convserve {

// One worker's share of an image that several compute. It is a part of one output, or a part of the
// sums from which a barrier's result is made.
struct Block {
  size_t output = 0;
  // The results of the first barriers, over the whole image.
  std::vector<Tensor> statistics;
  // It gives the next barrier's partial sums, in place of the output.
  bool is_partial = false;
  // Rows and columns of the output, or of that barrier's input.
  Box part;

  bool operator==(const Block& other) const;
};

// How a request's tensors differ from those that the model works on. It names no size of the batch.
struct Excerpt {
  // Each is empty, or has what is added before each axis and then after each, as Pad takes them.
  struct Margins {
    // The rest of the image, which no wanted element reads.
    Index left_out;
    // Beyond the image, to give it a size that runs.
    Index reflected;

    bool operator==(const Margins&) const = default;
  };

  // These are empty, or have an entry for each input and output.
  std::vector<Margins> inputs;
  // The wanted part of each axis that is cut.
  std::vector<std::map<size_t, Interval>> outputs;
  // So little is wanted that only a split run should compute it.
  bool is_region = false;
  // For the outputs of which only a mask is wanted.
  std::map<size_t, ClassMask> masks;
  // The batch is one file's planes or times, and the model runs on each by itself.
  bool is_series = false;
  // It is applied once the graph is specialised.
  std::optional<Block> block;

  // Whether the tensors have the sizes that the model's own have.
  bool keeps_sizes() const { return inputs.empty() && outputs.empty() && !is_series; }
  bool operator==(const Excerpt&) const = default;
};

// Puts pads before the graph and slices and masks after it. Every node in between keeps the whole
// image's coordinates, so no operator needs to give the same result wherever an image is cut.
void apply_excerpt(Graph& graph, const Excerpt& excerpt);

}  // namespace convserve
