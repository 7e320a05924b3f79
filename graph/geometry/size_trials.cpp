#include "graph/geometry/size_trials.h"

#include "base/error.h"

namespace convserve {

SizeTrials::SizeTrials(const Graph& graph, const std::vector<BoundInput>& exported,
                       const std::vector<ImageAxes>& images, const Evaluator& evaluate) {
  for (size_t trial = 0; trial < kCount; ++trial) {
    std::vector<BoundInput> inputs = exported;
    for (const ImageAxes& image : images) {
      // 512 becomes 1024 and 513 becomes 1025, so the strides that suited one suit the other.
      int64_t& side = inputs[image.input].type.shape[trial == 1 ? image.row : image.column];
      if (trial > 0) side += std::max<int64_t>(side - (side % 2), 1);
    }
    Graph resolved = graph;
    failures_[trial] = resolve_nodes(resolved, inputs, evaluate, /*goes_on=*/true);
    for (Node& node : resolved.nodes) shapes_[trial].push_back(std::move(node.type.shape));
  }
}

std::exception_ptr SizeTrials::failure(ValueId id) const {
  for (size_t trial = 0; trial < kCount; ++trial) {
    if (failures_[trial][id]) return failures_[trial][id];
    if (shape(id, trial).size() != shape(id).size()) {
      return std::make_exception_ptr(Error(Code::InvalidArgument, "its number of axes changes"));
    }
  }
  return nullptr;
}

bool SizeTrials::follows_image(ValueId id, size_t axis) const {
  return shape(id, 1)[axis] != shape(id)[axis] || shape(id, 2)[axis] != shape(id)[axis];
}

bool SizeTrials::follows_both_sides(ValueId id, size_t axis) const {
  return shape(id, 1)[axis] != shape(id)[axis] && shape(id, 2)[axis] != shape(id)[axis];
}

bool SizeTrials::follows_image(ValueId id) const {
  return shape(id, 1) != shape(id) || shape(id, 2) != shape(id);
}

}  // namespace convserve
