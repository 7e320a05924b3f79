#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convserve {

// `alignments` has '<' or '>' for each column. Control characters become escapes.
std::string format_table(std::vector<std::vector<std::string>> rows, std::string_view alignments);

}  // namespace convserve
