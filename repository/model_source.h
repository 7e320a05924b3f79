#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "imaging/image_config.h"
#include "model_loader/files.h"
#include "repository/config/model_config.h"
#include "repository/version_folders.h"

namespace convserve {

// Where one version of a model lies on disk.
struct ModelSource {
  std::string name;
  // Empty if the model's versions could not be determined.
  std::string version;
  std::filesystem::path file;
  // Holds the label files that the config names.
  ModelFolder folder;
  ModelConfig config;
  std::optional<std::filesystem::path> image_config;
  std::optional<std::filesystem::path> labels;
  // From the command line, in place of whatever the folders hold.
  std::optional<std::filesystem::path> given_image_config;
  // To be logged when it is loaded.
  std::vector<std::string> warnings;
  // Why it cannot be loaded, if that is already clear.
  std::optional<Error> defect;
  // Changes when any of its files does.
  std::string stamp;

  // Where links from the model's files may lead.
  std::vector<std::filesystem::path> allowed_folders() const;
  std::string current_stamp() const;
  // Refuses a model that has an image config under any other name, and would run without it.
  ImageConfig load_image_config() const;
};

// The versions to serve of each model, highest first.
using ModelSources = std::map<std::string, std::vector<ModelSource>>;

// For a folder in Triton's layout.
ModelSources scan_repository(const std::filesystem::path& folder);

// For an ONNX file, or a model's folder. A file at NAME/VERSION/model.onnx gets NAME's configs.
ModelSource source_at(const std::filesystem::path& path);

}  // namespace convserve
