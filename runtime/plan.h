#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"
#include "graph/passes/passes.h"
#include "runtime/schedule.h"

namespace convserve {

struct Address {
  Space space = Space::Arena;
  // Which of the run's inputs or outputs, or of the plan's constants.
  size_t index = 0;
  int64_t byte_offset = 0;
};

// What `inspect` shows of a step.
struct StepSummary {
  std::string op;
  std::string node;
  // Empty unless the step is a Conv.
  std::string conv_class;
  std::vector<std::string> fused;
  Shape output_shape;
  // Counted as direct convolution; zero for a step that is neither a convolution nor a product.
  double multiply_adds = 0;
};

struct Step {
  std::unique_ptr<Kernel> kernel;
  std::vector<std::optional<Address>> inputs;
  Address output;
  StepSummary summary;
};

// Everything that is decided once for an input shape. It holds no activations.
struct Plan {
  Device* device = nullptr;
  std::vector<Step> steps;
  std::vector<Tensor> constants;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  // The arena holds the activations, then scratch memory that all steps share.
  int64_t scratch_offset = 0;
  int64_t arena_bytes = 0;
  int64_t weight_bytes = 0;

  int64_t device_bytes() const { return arena_bytes + weight_bytes; }
};

Plan make_plan(const Graph& graph, const std::vector<BoundInput>& inputs, Device& device);

}  // namespace convserve
