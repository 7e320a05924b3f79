#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "repository/config/model_config.h"

namespace convserve {

// None unless the text is a whole number, written plainly.
std::optional<int64_t> parse_version(std::string_view text);
// The same, but also for the ways in which people spell one, such as "02" and "v2".
std::optional<int64_t> parse_version_loosely(const std::string& text);

struct VersionFolders {
  std::set<int64_t, std::greater<>> served;
  // The names of other folders that hold a model or look like a version.
  std::set<std::string> skipped;
};

// Which folders of a model the config's policy chooses. Refuses a misspelt one that it would have
// chosen, since an older model would answer in its place.
VersionFolders choose_versions(const std::filesystem::path& folder, const ModelConfig& config);

// Refuses a version's folder that holds a model for another of Triton's back ends.
void require_onnx_model(const std::filesystem::path& folder, const ModelConfig& config);

}  // namespace convserve
