#include "engine/parse_shape.h"

#include <charconv>

namespace convserve {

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
