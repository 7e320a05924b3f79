#include "cli/table.h"

#include <algorithm>

#include "base/text.h"

namespace convserve {
namespace {

size_t characters_in(const std::string& cell) {
  return std::ranges::count_if(cell, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; });
}

}  // namespace

std::string format_table(std::vector<std::vector<std::string>> rows, std::string_view alignments) {
  std::vector<size_t> widths(alignments.size());
  for (std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], characters_in(row[i]));
    }
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - characters_in(row[i]), ' ');
      line += (alignments[i] == '>' ? padding + row[i] : row[i] + padding) + "  ";
    }
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace convserve
