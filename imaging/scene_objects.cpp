#include "imaging/scene_objects.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace convserve {
namespace {

// Left, top, right and bottom.
using Corners = std::array<float, 4>;

constexpr float kLeastAgreement = 0.5F;

Corners corners_of(const Box& tile) {
  return {static_cast<float>(tile[1].begin), static_cast<float>(tile[0].begin),
          static_cast<float>(tile[1].end), static_cast<float>(tile[0].end)};
}

Corners shared_by(const Corners& a, const Corners& b) {
  return {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])};
}

float area_of(const Corners& box) {
  return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F);
}

}  // namespace

// A detector's box of something that is cut off ends near the edge, and seldom on it.
float SceneObjects::margin_of(const Box& tile) {
  return std::max(1.0F, static_cast<float>(std::min(tile[0].size(), tile[1].size())) / 128);
}

void SceneObjects::add(const Box& tile, const std::vector<FoundObject>& found) {
  if (found.empty()) return;
  const Tile added{tile, {std::ssize(sightings_), std::ssize(sightings_) + std::ssize(found)}};
  const Corners edges = corners_of(tile);
  const Corners outline = corners_of(whole_box({scene_.height, scene_.width}));
  for (const FoundObject& object : found) {
    float clearance = INFINITY;
    for (size_t i = 0; i < edges.size(); ++i) {
      if (edges[i] != outline[i])
        clearance = std::min(clearance, std::abs(object.box[i] - edges[i]));
    }
    sightings_.push_back({object, tiles_.size(), clearance});
  }
  while (first_near_ < tiles_.size() && tiles_[first_near_].place[0].end < tile[0].begin)
    ++first_near_;
  for (const Tile& other : std::span(tiles_).subspan(first_near_)) {
    if (other.place[1].end >= tile[1].begin && other.place[1].begin <= tile[1].end)
      compare(other, added);
  }
  tiles_.push_back(added);
}

void SceneObjects::match(const Part& first, const Part& second, float margin) {
  if (sightings_[first.sighting].object.index != sightings_[second.sighting].object.index) return;
  const float both = area_of(shared_by(first.box, second.box));
  const float agreement = both / (area_of(first.box) + area_of(second.box) - both);
  // The edge of a sliver is too uncertain for that, so it need only lie in the other box.
  const auto is_a_piece = [&](const Part& part) {
    return sightings_[part.sighting].clearance <= margin && both > 0.8F * area_of(part.box);
  };
  if (agreement > kLeastAgreement || is_a_piece(first) || is_a_piece(second))
    matches_.push_back({agreement, first.sighting, second.sighting});
}

void SceneObjects::compare(const Tile& first, const Tile& second) {
  const float margin = margin_of(first.place);
  Corners common = shared_by(corners_of(first.place), corners_of(second.place));
  // Tiles that barely overlap share a seam, along which the boxes that reach it are compared.
  std::array<bool, 2> is_seam{};
  for (size_t axis = 0; axis < 2; ++axis) {
    is_seam[axis] = common[axis + 2] - common[axis] < 2 * margin;
    if (!is_seam[axis]) continue;
    common[axis] -= margin;
    common[axis + 2] += margin;
  }
  if (is_seam[0] && is_seam[1]) return;

  const size_t along = common[2] - common[0] > common[3] - common[1] ? 0 : 1;
  float longest = 0;
  const auto seen_by = [&](const Tile& tile) {
    std::vector<Part> parts;
    for (int64_t i = tile.found.begin; i < tile.found.end; ++i) {
      Corners part = shared_by(sightings_[i].object.box, common);
      if (area_of(part) == 0) continue;
      for (size_t side = 0; side < part.size(); ++side) {
        if (is_seam[side % 2]) part[side] = common[side];
      }
      longest = std::max(longest, part[along + 2] - part[along]);
      parts.emplace_back(part, i);
    }
    return parts;
  };
  const auto start_of = [&](const Part& part) { return part.box[along]; };
  auto others = seen_by(second);
  std::ranges::sort(others, {}, start_of);
  for (const auto& [part, index] : seen_by(first)) {
    for (auto other = std::ranges::lower_bound(others, part[along] - longest, {}, start_of);
         other != others.end() && start_of(*other) < part[along + 2]; ++other) {
      match({part, index}, *other, margin);
    }
  }
}

FoundObject SceneObjects::combine(const std::vector<size_t>& group) const {
  const Sighting& clearest =
      sightings_[std::ranges::max(group, {}, [&](size_t i) { return sightings_[i].clearance; })];
  const bool is_cut_off = clearest.clearance <= margin_of(tiles_[clearest.tile].place);
  FoundObject object = clearest.object;
  for (const size_t i : group) {
    const FoundObject& other = sightings_[i].object;
    object.score = std::max(object.score, other.score);
    for (size_t side = 0; is_cut_off && side < 2; ++side) {
      object.box[side] = std::min(object.box[side], other.box[side]);
      object.box[side + 2] = std::max(object.box[side + 2], other.box[side + 2]);
    }
  }
  return object;
}

// The surest matches join first, and never two things that one tile told apart.
std::vector<FoundObject> SceneObjects::merged() const {
  std::vector<Match> matches = matches_;
  std::ranges::stable_sort(matches, std::greater{}, &Match::agreement);
  std::vector<size_t> group_of(sightings_.size());
  std::ranges::iota(group_of, 0);
  std::vector<std::vector<size_t>> groups(sightings_.size());
  for (size_t i = 0; i < groups.size(); ++i) groups[i] = {i};
  const auto tile_of = [&](size_t i) { return sightings_[i].tile; };
  for (const Match& match : matches) {
    std::vector<size_t>& first = groups[group_of[match.first]];
    std::vector<size_t>& second = groups[group_of[match.second]];
    if (std::ranges::find_first_of(first, second, {}, tile_of, tile_of) != first.end()) continue;
    for (const size_t i : second) group_of[i] = group_of[match.first];
    first.append_range(std::exchange(second, {}));
  }
  std::vector<FoundObject> objects;
  for (const std::vector<size_t>& group : groups) {
    if (!group.empty()) objects.push_back(combine(group));
  }
  std::ranges::stable_sort(objects, std::greater{}, &FoundObject::score);
  return objects;
}

}  // namespace convserve
