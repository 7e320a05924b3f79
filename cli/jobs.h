#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/endpoint.h"

namespace convserve {

struct TensorFile {
  std::string tensor;
  std::filesystem::path path;
};

struct JobOutput {
  enum class Kind : uint8_t { File, Classes, Objects };

  Kind kind = Kind::File;
  std::string tensor;
  // Empty for lists that are printed, and for a mask that is only drawn.
  std::filesystem::path path;
};

// One request of `convserve infer`.
struct FileJob {
  std::vector<TensorFile> inputs;
  std::vector<JobOutput> outputs;
  // May be empty.
  std::filesystem::path overlay;
  bool is_from_folder = false;
  // What its results in a folder are named after.
  std::string stem;
};

// Matches the arguments to the model's tensors. Refuses outputs that would overwrite an input or
// each other.
std::vector<FileJob> plan_jobs(const InferOptions& options, const Endpoint& model);

// The name of an encoding, "npy" or "json". It is empty for any other extension.
std::string format_of(const std::filesystem::path& file);

// The first half of plan_jobs(): they have no outputs.
std::vector<FileJob> jobs_for_inputs(const std::vector<std::string>& arguments,
                                     const std::vector<Port>& ports);

}  // namespace convserve
