#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace convserve {

// Refuses a file longer than `limit` before reading it.
std::string read_file(const std::filesystem::path& file, int64_t limit);
std::string read_file_part(const std::filesystem::path& file, int64_t offset, int64_t length);

// Where the paths that a model or its config supplies are looked up.
struct ModelFolder {
  std::filesystem::path path;
  // Other folders that a symbolic link may lead into.
  std::vector<std::filesystem::path> also_allowed;

  // Refuses a path that leads anywhere else.
  std::filesystem::path find(const std::string& relative) const;
};

}  // namespace convserve
