#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/shape.h"

namespace convserve {

struct TensorConfig {
  std::string name;
  // KServe's name for the type; empty if it is not given.
  std::string datatype;
  // These two leave out the batch axis if max_batch_size is above 0.
  Shape dims;
  std::optional<Shape> reshape;
  std::optional<bool> channels_last;
  std::string label_filename;
};

// Triton's dynamic_batching. A zero means that there is none.
struct Scheduling {
  // Without it, batches are formed where they are expected to help.
  bool is_configured = false;
  std::set<int64_t> preferred_batches;
  std::chrono::microseconds longest_delay{};
  int64_t max_queue_size = 0;
  std::chrono::microseconds queue_timeout{};
  bool allows_shorter_timeout = false;
  // 1 is the highest.
  int64_t priority_levels = 0;
  int64_t default_priority = 0;
};

// One entry of model_warmup.
struct WarmUpSample {
  std::string name;
  int64_t batch_size = 1;
  std::map<std::string, Shape> dims;
};

// The parts of Triton's config.pbtxt that have an effect here.
struct ModelConfig {
  std::string name;
  std::string model_filename = "model.onnx";
  int64_t max_batch_size = 0;
  std::vector<TensorConfig> inputs;
  std::vector<TensorConfig> outputs;
  // The highest few are served, unless specific ones are named.
  size_t latest_versions = 1;
  std::optional<std::set<int64_t>> specific_versions;
  Scheduling scheduling;
  std::vector<WarmUpSample> warm_up;
  // For clients to read.
  std::map<std::string, std::string> parameters;
  // The other fields that were given, as in "dynamic_batching.preserve_ordering".
  std::set<std::string> without_effect;
};

[[noreturn]] void refuse_back_end(std::string_view name);

// Refuses ensembles, stateful models, those of other back ends, and any field that would change
// results and is not implemented.
ModelConfig read_model_config(const std::filesystem::path& file);

}  // namespace convserve
