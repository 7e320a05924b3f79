#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"
#include "graph/graph.h"

namespace convserve {

enum class Space : uint8_t { Arena, Input, Output, Constant };

// A stretch of memory that one or more values are views of.
struct Storage {
  Space space = Space::Arena;
  // Which input or output, or for a constant which node.
  size_t index = 0;
  int64_t bytes = 0;
};

struct Placement {
  size_t storage = 0;
  // In elements, from the start of the storage.
  int64_t offset = 0;
  View view;
};

struct Task {
  Op op;
  // The node that it computes or copies for.
  ValueId node = 0;
  std::vector<std::optional<Placement>> inputs;
  Placement output;
};

// The order of work and every tensor's layout, before kernels and addresses are chosen.
struct Schedule {
  std::vector<Storage> storages;
  std::vector<Task> tasks;
};

// Reshapes, transposes and slices become views. A copy is added wherever the device's kernel, or a
// row-major output, needs a layout that a tensor does not have.
Schedule make_schedule(const Graph& graph, const Device& device);

KernelRequest kernel_request(const Graph& graph, const Schedule& schedule, const Task& task);

}  // namespace convserve
