#pragma once

#include <filesystem>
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
  // The fields that were given and have no effect.
  std::vector<std::string> ignored;
};

// Refuses ensembles, stateful models and those of other back ends.
ModelConfig read_model_config(const std::filesystem::path& file);

}  // namespace convserve
