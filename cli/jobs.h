#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "graph/graph.h"

namespace convserve {

struct TensorFile {
  std::string tensor;
  // For an output, empty if its best classes are printed.
  std::filesystem::path path;
};

// One request of `convserve infer`.
struct FileJob {
  std::vector<TensorFile> inputs;
  std::vector<TensorFile> outputs;
};

// Matches the arguments to the model's tensors. Refuses outputs that would overwrite an input or
// each other.
std::vector<FileJob> plan_jobs(const InferOptions& options, const std::vector<Port>& inputs,
                               const std::vector<Port>& outputs);

// "png", "jpeg", "tiff" or "npy"; empty for any other extension.
std::string format_of(const std::filesystem::path& file);

// The first half of plan_jobs(): they have no outputs.
std::vector<FileJob> jobs_for_inputs(const std::vector<std::string>& arguments,
                                     const std::vector<Port>& ports);

// An image, or the tensor in a .npy file.
WireTensor open_input(const TensorFile& input);

}  // namespace convserve
