#pragma once

#include <optional>
#include <vector>

#include "graph/rewrites/rewrites.h"
#include "imaging/preprocess.h"

namespace convserve {

// One of the graph's inputs. Exactly one of `value`, `stream` and `image` is set.
struct PreparedInput {
  // Among the request's inputs.
  size_t sent_index = 0;
  TensorType type;
  std::optional<Tensor> value;
  // Elements that are on their way or on disk. Without an order, the plan chooses one.
  std::shared_ptr<ByteBuffer> stream;
  std::optional<AxisOrder> order;
  // A file whose header has been read.
  std::shared_ptr<ImageRows> image;
  // For each sample of its encoded images.
  std::vector<Provenance> sources;

  // Whether its samples are the planes or times of one file.
  bool is_series() const { return sources.size() > 1 && sources[0].metadata.stack.planes() > 1; }
};

inline std::vector<BoundInput> bound_inputs(const std::vector<PreparedInput>& inputs) {
  std::vector<BoundInput> bound;
  bound.reserve(inputs.size());
  for (const PreparedInput& input : inputs) bound.push_back({input.type, input.value});
  return bound;
}

}  // namespace convserve
