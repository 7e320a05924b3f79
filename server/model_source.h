#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/error.h"
#include "server/config/model_config.h"

namespace convserve {

// Where one version of a model lies on disk.
struct ModelSource {
  std::string name;
  // Empty if the model's versions could not be determined.
  std::string version;
  std::filesystem::path file;
  // Holds the label files that the config names.
  std::filesystem::path folder;
  ModelConfig config;
  std::optional<std::filesystem::path> image_config;
  std::optional<std::filesystem::path> labels;
  // Why it cannot be loaded, if that is already clear.
  std::optional<Error> defect;
};

// The versions to serve from a folder in Triton's layout, by name and then highest first.
std::vector<ModelSource> scan_repository(const std::filesystem::path& folder);

// For an ONNX file, or a model's folder. A file at NAME/VERSION/model.onnx gets NAME's configs.
ModelSource source_at(const std::filesystem::path& path);

// None unless the text is a whole number, written plainly.
std::optional<int64_t> parse_version(std::string_view text);

}  // namespace convserve
