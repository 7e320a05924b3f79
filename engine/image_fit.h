#pragma once

#include <map>
#include <mutex>

#include "engine/bound_request.h"
#include "graph/geometry/image_geometry.h"

namespace convserve {

struct Model;

// How a request's images are brought to the model, and where its results then lie.
struct ImageFit {
  Excerpt excerpt;
  // For each of the model's outputs and each image of the batch. Empty where it is not known or not
  // needed.
  std::vector<std::vector<Provenance>> results;

  std::span<const Provenance> of(size_t output) const {
    return output < results.size() ? results[output] : std::span<const Provenance>{};
  }
};

// What was found out about the sizes that a model has seen. Any thread may use it.
class SizeMemo {
 public:
  struct Entry {
    ImageSize padded;
    // Empty unless they were asked for, or the size needs padding.
    std::vector<std::optional<OutputGrid>> grids;
  };

  Entry get(const std::vector<TensorType>& inputs, bool with_grids,
            const std::function<Entry()>& find);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::vector<TensorType>, bool>, Entry> entries_;
};

// Pads images whose size would not run, and narrows them to what the region needs. It adds what it
// did to the response's parameters.
ImageFit fit_images(Model& model, const BoundRequest& inference, std::vector<PreparedInput>& inputs,
                    Response& response);

// Adds the nearest sizes that work to an error in planning, if the tensors' size is at fault.
Error with_size_advice(const Error& error, const Model& model,
                       const std::vector<BoundInput>& inputs);

std::vector<BoundInput> bound_inputs(const std::vector<PreparedInput>& inputs);

}  // namespace convserve
