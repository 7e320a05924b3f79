#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convserve {

// `alignments` has '<' or '>' for each column.
std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignments);

}  // namespace convserve
