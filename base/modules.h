#pragma once

#include <filesystem>
#include <string_view>

namespace convserve {

// Where the program keeps a library of its own that it loads only when it is needed.
std::filesystem::path module_path(std::string_view name);
// The address of its function `entry`. A module is never unloaded, since exceptions and buffers
// that it made may outlive any owner.
void* load_module(const std::filesystem::path& file, const char* entry);

}  // namespace convserve
