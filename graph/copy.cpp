#include "graph/copy.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace convserve {
namespace {

// Steps are in bytes.
struct CopyLoop {
  int64_t count = 1;
  int64_t source_step = 0;
  int64_t target_step = 0;
};

// Outermost first, in the target's order, with neighbours merged wherever both sides allow.
std::vector<CopyLoop> loops_of(const View& from, const View& to) {
  const int64_t width = size_of(to.dtype);
  std::vector<CopyLoop> loops;
  for (const size_t axis : to.memory_order()) {
    const CopyLoop loop{to.region[axis].size(), from.strides[axis] * width,
                        to.strides[axis] * width};
    if (loop.count == 1) continue;
    if (!loops.empty() && loops.back().source_step == loop.source_step * loop.count &&
        loops.back().target_step == loop.target_step * loop.count) {
      loops.back() = {loops.back().count * loop.count, loop.source_step, loop.target_step};
    } else {
      loops.push_back(loop);
    }
  }
  return loops;
}

// Removes the innermost loop if it is contiguous, and returns the bytes that lie together.
int64_t take_run(std::vector<CopyLoop>& loops, int64_t width) {
  if (loops.empty() || loops.back().source_step != width || loops.back().target_step != width) {
    return width;
  }
  const int64_t bytes = width * loops.back().count;
  loops.pop_back();
  return bytes;
}

// `kBytes` is the length of each piece, or 0 if `bytes` gives it.
template <size_t kBytes>
void copy_pieces(std::span<const CopyLoop> loops, size_t bytes, const std::byte* source,
                 std::byte* target) {
  const CopyLoop loop = loops.front();
  for (int64_t i = 0; i < loop.count; ++i, source += loop.source_step, target += loop.target_step) {
    if (loops.size() > 1) {
      copy_pieces<kBytes>(loops.subspan(1), bytes, source, target);
    } else {
      std::memcpy(target, source, kBytes > 0 ? kBytes : bytes);
    }
  }
}

}  // namespace

void copy_elements(const View& from, const std::byte* source, const View& to, std::byte* target) {
  if (is_empty(to.region)) return;
  std::vector<CopyLoop> loops = loops_of(from, to);
  const int64_t bytes = take_run(loops, size_of(to.dtype));
  if (bytes == size_of(to.dtype) && loops.size() > 1 && loops.back().count <= 4) {
    // A pixel's few channels would make too short an inner loop.
    std::swap(loops.back(), loops[loops.size() - 2]);
  }
  if (loops.empty()) loops.emplace_back();
  switch (bytes) {
    case 1: copy_pieces<1>(loops, bytes, source, target); break;
    case 2: copy_pieces<2>(loops, bytes, source, target); break;
    case 4: copy_pieces<4>(loops, bytes, source, target); break;
    default: copy_pieces<0>(loops, bytes, source, target);
  }
}

void for_each_rectangle(const View& from, const View& to, int64_t most_pitch,
                        const std::function<void(const Rectangle&)>& function) {
  if (is_empty(to.region)) return;
  std::vector<CopyLoop> loops = loops_of(from, to);
  const int64_t bytes = take_run(loops, size_of(to.dtype));
  const auto is_pitch = [&](int64_t step) { return step >= bytes && step <= most_pitch; };
  CopyLoop rows;
  if (!loops.empty() && is_pitch(loops.back().source_step) && is_pitch(loops.back().target_step)) {
    rows = loops.back();
    loops.pop_back();
  }
  Box outer;
  for (const CopyLoop& loop : loops) outer.push_back({0, loop.count});
  for_each_index(outer, [&](const Index& index) {
    Rectangle part{0, 0, bytes, rows.count, rows.source_step, rows.target_step};
    for (size_t i = 0; i < loops.size(); ++i) {
      part.source_offset += index[i] * loops[i].source_step;
      part.target_offset += index[i] * loops[i].target_step;
    }
    function(part);
  });
}

}  // namespace convserve
