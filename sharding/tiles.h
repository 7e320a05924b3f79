#pragma once

#include <span>
#include <vector>

#include "sharding/tasks.h"

namespace convserve {

// The axis of an image, [N, C, H, W], along which a segment is cut into tiles.
enum class TileAxis : uint8_t { Channels = 1, Rows = 2 };

// Of the last task's output.
struct TileSize {
  TileAxis axis = TileAxis::Rows;
  // The most rows or channels of a tile, on average. Tiles meet at multiples of `unit`.
  double length = 1;
  int64_t unit = 1;
  // The most columns of a tile of rows.
  int64_t width = INT64_MAX;

  bool operator==(const TileSize&) const = default;
};

// How a few consecutive tasks compute a region a tile at a time, each tile by one thread from the
// first task to the last. The tensors between them exist only in that thread's buffers. A region
// whose rows are too wide for the cache is first cut into panels of columns.
//
// A thread that has just done the tile above keeps the rows that the two share. Any other first
// computes those again, in the tile's lead-in, and gets the same numbers.
struct CacheTiling {
  // Where the bytes that a buffer holds would start in a buffer of all the panel's rows, and how
  // many of them are there from before.
  struct Held {
    int64_t start = 0;
    int64_t kept = 0;
  };

  // In a buffer, a call's offsets count from the first row that is held. Elsewhere they count from
  // the first element of that input or output in the panel.
  struct Stage {
    std::vector<TaskCall> calls;
    // For each buffer.
    std::vector<Held> held;
  };

  struct Tile {
    Stage lead_in;
    Stage own;
  };

  struct Panel {
    size_t pattern = 0;
    // For each task: the elements from where each input's region starts to where the panel's does,
    // and last from the start of the last task's output to the panel's part of this one's.
    std::vector<std::vector<int64_t>> shifts;
  };

  struct Buffer {
    size_t storage = 0;
    int64_t bytes = 0;
  };

  // Tiles of rows are for the first image, and are repeated for each of the others.
  int64_t images = 1;
  // The tiles of each shape of panel. Every pattern has the same number.
  std::vector<std::vector<Tile>> patterns;
  std::vector<Panel> panels;
  std::vector<Buffer> buffers;

  int64_t tile_count() const { return images * std::ssize(panels) * std::ssize(patterns.front()); }
};

// A task's rounding depends on where its region starts, unless this is 1. It also wastes work on a
// region that is not a multiple of this many rows.
int64_t row_grain(const Task& task, const DeviceTraits& traits);

// The chain's calls write one storage that is read later, and otherwise only storages that nothing
// else uses. Each of those is all written before it is read, and its views agree on the axes that
// are cut. None if the device has no kernel for one of the tiles.
std::optional<CacheTiling> cut_into_tiles(const Graph& graph, const TaskList& list,
                                          std::span<const TaskCall> chain, const TileSize& size,
                                          const Device& device);

// Calls of a tiling with equal keys can share a kernel.
Index tile_key(const TaskList& list, const TaskCall& call);

KernelRequest tile_request(const Graph& graph, const TaskList& list, const TaskCall& call);

}  // namespace convserve
