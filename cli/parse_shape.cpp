#include "cli/parse_shape.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace convserve {

std::optional<int64_t> parse_byte_size(std::string_view text) {
  double amount = 0;
  const char* end = text.data() + text.size();
  const char* rest = std::from_chars(text.data(), text.data() + text.size(), amount).ptr;
  std::string unit;
  for (; rest != end; ++rest) {
    if (*rest != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(*rest)));
  }
  if (unit.ends_with('B')) unit.pop_back();
  if (!unit.empty()) {
    const size_t power = std::string_view("KMGT").find(unit.front());
    if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "I"))
      return std::nullopt;
    amount *= std::pow(unit.size() > 1 ? 1024 : 1000, power + 1);
  }
  return amount >= 1 && amount < 0x1p52 ? std::optional(std::llround(amount)) : std::nullopt;
}

std::optional<Shape> parse_shape(std::string_view text) {
  Shape shape;
  const char* end = text.data() + text.size();
  for (const char* next = text.data();; ++next) {
    int64_t size = -1;
    next = std::from_chars(next, end, size).ptr;
    if (size < 0) return std::nullopt;
    shape.push_back(size);
    if (next == end) return shape;
    if (*next != 'x' && *next != ',') return std::nullopt;
  }
}

}  // namespace convserve
