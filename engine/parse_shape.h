#pragma once

#include <optional>
#include <string_view>

#include "graph/shape.h"

namespace convserve {

// "1x3x224x224" or "1,3,224,224".
std::optional<Shape> parse_shape(std::string_view text);

}  // namespace convserve
