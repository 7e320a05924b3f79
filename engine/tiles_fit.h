#pragma once

#include "engine/image_fit.h"
#include "imaging/sliding_window.h"

namespace convserve {

// How a model's `tiles` cut one input.
struct TileGrid {
  TileGrid(const Model& tiled, TensorType input);

  // For a batch of so many tiles: the model's input, and its plan's outputs.
  TensorType input_type(int64_t tiles) const;
  std::vector<TensorType> output_types(int64_t tiles) const;
  // For one of the model's outputs.
  Blender blender(size_t output) const;

  const Model& model;
  TensorType whole;
  ImageInput form;
  Tiling tiling;
  // These two are for each spatial axis.
  Shape size;
  std::vector<Index> starts;
  // Of one sample.
  int64_t count = 1;
  // The tiles in a full batch, and whether the model takes no other number.
  int64_t batch = 1;
  bool has_fixed_batch = false;
};

// As fit_images(). It refuses outputs that cannot be blended.
ImageFit fit_to_tiles(const Model& model, const BoundRequest& request, const PreparedInput& input,
                      Response& response);

}  // namespace convserve
