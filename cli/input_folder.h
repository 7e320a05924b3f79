#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace convserve {

// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& file);

// The images and .npy files that lie directly in it, known by their extensions, in order of name.
// Refuses a folder that has none.
std::vector<std::filesystem::path> inputs_in_folder(const std::filesystem::path& folder);

}  // namespace convserve
