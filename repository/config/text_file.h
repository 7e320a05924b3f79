#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace convserve {

// As UTF-8 with "\n" line ends. The file is UTF-8, with or without a byte-order mark, or UTF-16
// with one; any other is refused.
std::string read_text_file(const std::filesystem::path& file);

// One label for each line, without the spaces round it. Blank lines at the end are not labels.
std::vector<std::string> read_labels(const std::filesystem::path& file);

}  // namespace convserve
