#pragma once

#include <array>
#include <cstdint>

namespace convserve {

// Red, green and blue. Class 0 is black, and classes with near numbers have distant colours.
std::array<uint8_t, 3> colour_of_class(int64_t index);

}  // namespace convserve
