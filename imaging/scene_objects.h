#pragma once

#include "imaging/objects.h"

namespace convserve {

// Puts together what a detector found in the tiles of a scene, so that each object comes once.
//
// Two tiles saw the same object if their boxes of it agree inside the area that both tiles cover.
// The object takes the box of the tile that saw it farthest from a seam, or the hull of its boxes
// if every tile cut it off. Only neighbouring tiles are compared, so the time is linear in the
// scene.
class SceneObjects {
 public:
  explicit SceneObjects(ImageSize scene) : scene_(scene) {}

  // `tile` is rows and columns of the scene, and the boxes are in the scene's pixels. Tiles come
  // row by row, from left to right.
  void add(const Box& tile, const std::vector<FoundObject>& found);
  // Best first.
  std::vector<FoundObject> merged() const;

 private:
  struct Tile {
    Box place;
    // Among the sightings.
    Interval found;
  };

  struct Sighting {
    FoundObject object;
    size_t tile;
    // From the box to the nearest of its tile's edges that is a seam.
    float clearance;
  };

  struct Match {
    float agreement;
    size_t first;
    size_t second;
  };

  // What lies of a sighting's box in the area that two tiles share.
  struct Part {
    std::array<float, 4> box;
    size_t sighting;
  };

  static float margin_of(const Box& tile);
  void compare(const Tile& first, const Tile& second);
  void match(const Part& first, const Part& second, float margin);
  FoundObject combine(const std::vector<size_t>& group) const;

  ImageSize scene_;
  std::vector<Tile> tiles_;
  // The first tile that may still reach one that is to come.
  size_t first_near_ = 0;
  std::vector<Sighting> sightings_;
  std::vector<Match> matches_;
};

}  // namespace convserve
