#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "graph/rewrites/excerpt.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {

struct Program;

// What `inspect` shows of a step.
struct StepSummary {
  std::string op;
  std::string node;
  std::string kernel;
  // Empty unless the step is a Conv.
  std::string conv_class;
  std::vector<std::string> fused;
  Shape output_shape;
  // Of the output.
  DType dtype = DType::Float32;
  double multiply_adds = 0;

  static StepSummary of(const Graph& graph, ValueId id);
};

// What `inspect` shows of consecutive steps that are tiled for the cache.
struct TiledSteps {
  size_t first = 0;
  size_t count = 0;
  // "rows" or "channels".
  std::string_view axis;
  // In one band, if the pass has bands. They lie in this many panels of columns.
  int64_t tiles = 0;
  int64_t panels = 1;
  // Of one thread.
  int64_t buffer_bytes = 0;
  // What is computed twice, when each thread of the widest executor takes one run of tiles.
  double repeated_multiply_adds = 0;
};

// What a plan has put on one device.
struct DeviceProgram {
  Device* device = nullptr;
  std::vector<const Kernel*> kernels;
  // Those that the kernels read, by their node.
  std::map<ValueId, std::shared_ptr<const PackedWeights>> constants;

  // Called from compile_each().
  void place_constant(const Graph& graph, ValueId id);
};

// What a plan takes of one device.
struct DeviceShare {
  Device* device = nullptr;
  int64_t weight_bytes = 0;
  // The arena holds the activations, then scratch memory that all steps share.
  int64_t scratch_offset = 0;
  int64_t arena_bytes = 0;

  int64_t bytes() const { return weight_bytes + arena_bytes; }
};

// Everything that is decided once for a model, an input shape and a set of devices: the steps,
// their kernels, and where each tensor lies in an arena. It holds no activations, so many Runs can
// share it. Each segment runs whole, or in bands of rows to bound its memory, and either kind may
// be tiled for the cache.
struct Plan {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  // The batch runs in this many equal parts, one after another.
  int64_t repeats = 1;
  // What runs each part.
  std::shared_ptr<const Program> program;
  bool is_one_whole_pass = true;

  std::vector<DeviceShare> shares;
  std::vector<StepSummary> steps;
  std::vector<TiledSteps> tiled;
  // What one device would need, and do, for the whole request at once.
  int64_t whole_bytes = 0;
  double whole_multiply_adds = 0;
  // Whether the first axis is a batch, and no sample's result reads another at this very size.
  bool keeps_samples_apart = false;
  // Rough estimates of a run's time, and of its longest step's if it is whole, with all threads.
  double seconds = 0;
  double longest_step_seconds = 0;

  // The layouts in which each input is read, and each output written, from start to end.
  std::vector<AxisOrder> input_orders;
  std::vector<AxisOrder> output_orders;
  // Those that are gone over more than once, and so must be kept whole if they are streamed.
  std::vector<size_t> revisited_inputs;
  std::vector<size_t> revisited_outputs;

  // With its tensors and nothing else, for a specialised graph.
  static Plan outline(const Graph& graph, const std::vector<TensorType>& inputs);
  std::vector<Device*> devices() const;
  // Null unless it is for one device, which has them.
  Executors* executors() const {
    return shares.size() == 1 ? shares[0].device->executors() : nullptr;
  }
  bool is_split() const { return !is_one_whole_pass || repeats > 1; }
};

// Plan::keeps_samples_apart is worked out up to here.
constexpr int64_t kLargestCheckedBatch = 1024;

// The graph that a plan for these inputs runs.
Graph resolve_for(const Device& device, const Graph& graph, const std::vector<BoundInput>& inputs,
                  const std::optional<Block>& block = std::nullopt);

// Runs whole where that is quick and fits, and otherwise splits: over the batch if `batches` says
// that samples are independent, then over rows, and over columns if there are several devices.
// The graph has the excerpt's nodes already. A region is always split, since only a split run
// leaves out what no output reads. Throws ResourceExhausted if nothing can fit, and DeviceFull if
// other plans are in the way.
Plan make_plan(const Graph& graph, const std::vector<BoundInput>& inputs,
               const std::vector<Device*>& devices, bool batches = false,
               const Excerpt& excerpt = {});

std::vector<TensorType> types_of(const std::vector<BoundInput>& inputs);

// The most that a run has in the spill folder, counting the inputs and outputs that pass through a
// Spool.
int64_t spill_bytes_of(const Plan& plan,
                       const std::function<bool(bool is_input, size_t index)>& is_spooled);

}  // namespace convserve
