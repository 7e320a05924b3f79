#pragma once

#include "graph/layout.h"

namespace convserve {

// Copies between two views of the same type and extents, which must not overlap. It uses one
// thread.
void copy_elements(const View& from, const std::byte* source, const View& to, std::byte* target);

}  // namespace convserve
