#include "imaging/gdal/result_bytes.h"

#include <algorithm>

namespace convserve::gdal {

template <class Function>
void ResultBytes::for_each_part(Interval range, const Function& function) {
  auto piece = remembered_.upper_bound(range.begin);
  if (piece != remembered_.begin()) --piece;
  for (; piece != remembered_.end() && piece->first < range.end; ++piece) {
    auto& [start, bytes] = *piece;
    const Interval shared = overlap(range, {start, start + std::ssize(bytes)});
    if (shared.size() == 0) continue;
    function(std::span(bytes).subspan(shared.begin - start, shared.size()),
             shared.begin - range.begin);
  }
}

void ResultBytes::read(int64_t offset, std::span<std::byte> to) {
  std::ranges::fill(to, std::byte{});
  for_each_part({offset, offset + std::ssize(to)}, [&](std::span<std::byte> part, int64_t place) {
    std::ranges::copy(part, to.begin() + place);
  });
}

void ResultBytes::write(int64_t offset, std::span<const std::byte> from) {
  write_(offset, {reinterpret_cast<const char*>(from.data()), from.size()});
  const int64_t end = offset + std::ssize(from);
  size_ = std::max(size_, end);
  std::vector<Interval> gaps = {{0, std::ssize(from)}};
  for_each_part({offset, end}, [&](std::span<std::byte> part, int64_t place) {
    std::ranges::copy(from.subspan(place, part.size()), part.begin());
    gaps.back().end = place;
    gaps.push_back({place + std::ssize(part), std::ssize(from)});
  });
  for (const Interval& gap : gaps) {
    if (remembers && gap.size() > 0)
      remembered_[offset + gap.begin].assign_range(from.subspan(gap.begin, gap.size()));
  }
}

}  // namespace convserve::gdal
