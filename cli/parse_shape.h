#pragma once

#include <optional>
#include <string_view>

#include "graph/shape.h"

namespace convserve {

// "2GiB" and "2Gi" are binary, "2GB" and "2G" decimal, and a bare number is bytes.
std::optional<int64_t> parse_byte_size(std::string_view text);

// "1x3x224x224" or "1,3,224,224".
std::optional<Shape> parse_shape(std::string_view text);

}  // namespace convserve
