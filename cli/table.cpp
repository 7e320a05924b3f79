#include "cli/table.h"

#include <algorithm>

namespace convserve {
namespace {

size_t characters_in(const std::string& cell) {
  return std::ranges::count_if(cell, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; });
}

}  // namespace

std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignments) {
  std::vector<size_t> widths(alignments.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters_in(row[i]));
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - characters_in(row[i]), ' ');
      line += (alignments[i] == '>' ? padding + row[i] : row[i] + padding) + "  ";
    }
    std::ranges::replace_if(line, [](unsigned char character) { return character < ' '; }, ' ');
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace convserve
