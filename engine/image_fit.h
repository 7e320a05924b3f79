#pragma once

#include "engine/bound_request.h"
#include "graph/rewrites/excerpt.h"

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

// Pads images whose size would not run, and narrows them to what the region needs. It adds what it
// did to the response's parameters.
ImageFit fit_images(Model& model, const BoundRequest& request, std::vector<PreparedInput>& inputs,
                    Response& response);

// As the graph takes one run's worth of them: normalised, and for a series one sample.
std::vector<BoundInput> inputs_for_geometry(const Model& model,
                                            const std::vector<PreparedInput>& inputs);

// The output's positions that show the part of the image, or all of it, and none of its padding.
Interval positions_showing(std::optional<Interval> part, int64_t padding, int64_t output_length,
                           double scale, double offset);

// For each sample of the first input that can take images, whether or not it came as one.
std::vector<ImagePlace> places_of(const Model& model, const std::vector<PreparedInput>& inputs,
                                  const ImageFit& fit);

// Adds the nearest sizes that work to an error in planning, if the tensors' size is at fault.
Error with_size_advice(const Error& error, const Model& model,
                       const std::vector<BoundInput>& inputs);

}  // namespace convserve
