#pragma once

#include <array>
#include <span>
#include <vector>

#include "graph/tensor.h"
#include "imaging/image_config.h"

namespace convserve {

struct FoundObject {
  // Its class.
  int64_t index = 0;
  float score = 0;
  // Left, top, right and bottom.
  std::array<float, 4> box{};
};

// Where an image lay when the model saw it.
struct ImagePlace {
  // Of the model's input, with all padding.
  ImageSize input;
  // From that input to the upright image.
  ImageMapping mapping;
  ImageSize image;
};

// From the pixels of the model's input to the image's. False if none of it lies on the image.
bool move_to_image(FoundObject& object, const ImagePlace& place);

// Reads the outputs of a detector.
struct Head {
  ObjectsConfig config;
  // For the scores.
  Activation activation = Activation::None;
  // One for each class, or none.
  std::vector<std::string> labels;

  // The outputs are one tensor, or for Separate the boxes, the scores and perhaps the classes. This
  // refuses shapes that do not suit the layout, and passes over sizes that are kDynamic.
  void check(std::span<const Shape> outputs) const;
  // For each image: best first, in its own pixels, and cut off at its edges.
  std::vector<std::vector<FoundObject>> find_objects(std::span<const Tensor> outputs,
                                                     std::span<const ImagePlace> places,
                                                     float least_score) const;
};

}  // namespace convserve
