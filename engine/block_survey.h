#pragma once

#include "engine/request.h"
#include "repository/model.h"
#include "sharding/blocks.h"

namespace convserve {

// What it takes to compute one output of an image in blocks, found from the file's header. Each
// Block then goes in a request of its own, to any engine that has the model and the file.
class BlockSurvey {
 public:
  // The request names one output, and has no block. This refuses whatever would fail in every
  // block.
  static BlockSurvey of(Model& model, Request request, int64_t max_image_pixels,
                        const SpillFolder& spill_folder);

  size_t output() const { return output_; }
  ImageSize size() const { return size_; }
  // For each barrier, the rows and columns that its blocks cut.
  std::vector<Box> rounds() const;
  // A barrier's result, from each part of its round and the partial sums that it gave.
  Tensor merge(size_t round, const std::vector<std::pair<Box, Tensor>>& partials) const;

 private:
  BlockSurvey(size_t output, ImageSize size, BlockGraph graph)
      : output_(output), size_(size), graph_(std::move(graph)) {}

  size_t output_;
  ImageSize size_;
  BlockGraph graph_;
};

}  // namespace convserve
