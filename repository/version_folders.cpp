#include "repository/version_folders.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace convserve {

namespace fs = std::filesystem;

std::optional<int64_t> parse_version(std::string_view text) {
  int64_t version = -1;
  std::from_chars(text.data(), text.data() + text.size(), version);
  return version >= 0 && std::to_string(version) == text ? std::optional(version) : std::nullopt;
}

std::optional<int64_t> parse_version_loosely(const std::string& text) {
  const size_t digits = text.find_last_not_of("0123456789") + 1;
  std::string word = text.substr(0, digits);
  word.erase(word.find_last_not_of(" _-") + 1);
  const std::array words = {"", "v", "V", "version", "Version"};
  if (digits == text.size() || !std::ranges::contains(words, word)) return std::nullopt;
  return parse_version(text.substr(std::min(text.find_first_not_of('0', digits), text.size() - 1)));
}

VersionFolders choose_versions(const fs::path& folder, const ModelConfig& config) {
  VersionFolders folders;
  std::map<int64_t, std::string> misspelt;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!entry.is_directory() || name.starts_with('.')) continue;
    std::error_code unreadable;
    if (const std::optional<int64_t> version = parse_version(name)) {
      folders.served.insert(*version);
      continue;
    }
    const std::optional<int64_t> meant = parse_version_loosely(name);
    const bool has_model = fs::exists(entry.path() / config.model_filename, unreadable);
    if (meant || has_model) folders.skipped.insert(name);
    if (meant && has_model) misspelt[*meant] = name;
  }
  std::erase_if(misspelt, [&](const auto& entry) { return folders.served.contains(entry.first); });
  for (const auto& [version, name] : misspelt) folders.served.insert(version);

  if (const auto& named = config.specific_versions) folders.served = {named->begin(), named->end()};
  while (!config.specific_versions && folders.served.size() > config.latest_versions) {
    folders.served.erase(std::prev(folders.served.end()));
  }
  for (const auto& [version, name] : misspelt) {
    if (!folders.served.contains(version)) continue;
    reject("a version's folder is named with a plain number; rename {} to '{}'", in_quotes(name),
           version);
  }
  return folders;
}

void require_onnx_model(const fs::path& folder, const ModelConfig& config) {
  constexpr auto kBackEnds = std::to_array<std::pair<const char*, const char*>>({
      {"model.plan", "tensorrt"},
      {"model.pt", "pytorch"},
      {"model.savedmodel", "tensorflow"},
      {"model.graphdef", "tensorflow"},
      {"model.xml", "openvino"},
      {"model.py", "python"},
      {"model.dali", "dali"},
      {"model.json", "vllm"},
      {"xgboost.json", "fil"},
  });
  std::error_code unreadable;
  const bool is_missing = !fs::exists(folder / config.model_filename, unreadable);
  for (const auto& [file, back_end] : kBackEnds) {
    if (is_missing ? fs::exists(folder / file, unreadable) : config.model_filename == file) {
      refuse_back_end(back_end);
    }
  }
}

}  // namespace convserve
