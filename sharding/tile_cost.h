#pragma once

#include <vector>

#include "sharding/tiles.h"

// The cost model that decides which chains of tasks are tiled, and how large the tiles are. It is a
// few sums, so that a new shape is planned quickly. No result depends on it.

namespace convserve {

// Amounts along the axis are in each tensor's own rows or channels. All are for one band, if the
// pass has bands.
struct ChainOutline {
  struct Step {
    // On one thread.
    double seconds = 0;
    double weight_bytes = 0;
    // Of what it reads from outside the chain: what every tile reads all of.
    double shared_bytes = 0;
    // Its output's extent on the axis, and the pixels that there are for each unit of that.
    double length = 1;
    double pixels = 1;
    // How much of its output a lead-in computes.
    double lead_in = 0;
    int64_t grain = 1;
    // The columns that a panel computes beyond its share.
    double column_halo = 0;
    // It writes the chain's output, or reads a residual.
    bool meets_whole_rows = false;
  };

  struct Buffer {
    double bytes = 0;
    double length = 1;
    // What it holds beyond a tile's share.
    double halo = 0;
  };

  TileAxis axis = TileAxis::Rows;
  int64_t images = 1;
  // Then the first tile has a lead-in too, since nothing is kept from the band above.
  bool is_banded = false;
  bool can_have_panels = false;
  // The chain's last task comes first.
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
};

struct TileChoice {
  TileSize size;
  // Beside running the tasks one after another; zero if tiles would be no quicker.
  double seconds_saved = 0;
};

TileChoice choose_tiles(const ChainOutline& chain, const CoreTraits& cores);

}  // namespace convserve
