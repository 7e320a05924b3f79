#include "graph/geometry/size_trials.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {

SizeTrials::SizeTrials(const Graph& graph, const std::vector<BoundInput>& inputs,
                       const std::vector<ImageAxes>& images, const Evaluator& evaluate,
                       std::optional<int64_t> step) {
  for (size_t trial = 0; trial < kCount; ++trial) {
    std::vector<BoundInput> grown = inputs;
    for (const ImageAxes& image : images) {
      // 512 becomes 1024 and 513 becomes 1025, so the strides that suited one suit the other.
      const auto grow = [&](size_t axis) {
        int64_t& side = grown[image.input].type.shape[axis];
        side += step.value_or(std::max<int64_t>(side - (side % 2), 1));
      };
      if (trial != kAsGiven) grow(trial == kTaller ? image.row : image.column);
      if (trial == kTaller && image.depth) grow(*image.depth);
    }
    graphs_[trial] = graph;
    failures_[trial] = resolve_nodes(graphs_[trial], grown, evaluate, /*goes_on=*/true);
  }
}

bool SizeTrials::runs(size_t trial) const {
  return std::ranges::none_of(graph().outputs, [&](const Port& output) {
    return failures_[trial][output.value] != nullptr;
  });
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
  return shape(id, kTaller)[axis] != shape(id)[axis] || shape(id, kWider)[axis] != shape(id)[axis];
}

bool SizeTrials::follows_both_sides(ValueId id, size_t axis) const {
  return shape(id, kTaller)[axis] != shape(id)[axis] && shape(id, kWider)[axis] != shape(id)[axis];
}

bool SizeTrials::follows_image(ValueId id) const {
  return shape(id, kTaller) != shape(id) || shape(id, kWider) != shape(id);
}

}  // namespace convserve
