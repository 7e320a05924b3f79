#pragma once

#include <functional>

#include "graph/layout.h"

namespace convserve {

// Copies between two views of the same type and extents, which must not overlap. It uses one
// thread.
void copy_elements(const View& from, const std::byte* source, const View& to, std::byte* target);

// Evenly spaced rows, in bytes.
struct Rectangle {
  int64_t source_offset = 0;
  int64_t target_offset = 0;
  int64_t row_bytes = 0;
  int64_t rows = 1;
  int64_t source_pitch = 0;
  int64_t target_pitch = 0;
};

// The same copy, for an engine that takes pitches from a row's length up to `most_pitch`.
void for_each_rectangle(const View& from, const View& to, int64_t most_pitch,
                        const std::function<void(const Rectangle&)>& function);

}  // namespace convserve
