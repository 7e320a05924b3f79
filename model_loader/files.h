#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace convserve {

// Refuses a file longer than `limit` before reading it.
std::string read_file(const std::filesystem::path& file, int64_t limit);
std::string read_file_part(const std::filesystem::path& file, int64_t offset, int64_t length);

// Joins a path that a model or its config supplies, refusing one that leads out of `folder`.
std::filesystem::path path_inside(const std::filesystem::path& folder, const std::string& relative);

}  // namespace convserve
