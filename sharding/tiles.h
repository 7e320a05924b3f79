#pragma once

#include <span>
#include <vector>

#include "sharding/whole_schedule.h"

namespace convserve {

// The axis of an image, [N, C, H, W], along which a segment is cut into tiles.
enum class TileAxis : uint8_t { Channels = 1, Rows = 2 };

// How a few consecutive tasks are computed a tile at a time, each tile by one thread from the first
// task to the last. The tensors between them exist only in that thread's buffers.
//
// A thread that has just done the tile before keeps the rows that the two share. Any other first
// computes those again, in the tile's lead-in, and gets the same numbers.
struct Tiling {
  // One task on part of its output. In a buffer, an offset counts from the first row that is held.
  struct Call {
    size_t task = 0;
    std::vector<std::optional<Placement>> inputs;
    Placement output;
  };

  // The rows or channels that a buffer holds, of which the first few are there from before.
  struct Held {
    Interval all;
    int64_t kept = 0;
  };

  struct Stage {
    std::vector<Call> calls;
    // For each buffer.
    std::vector<Held> held;
  };

  struct Tile {
    Stage lead_in;
    Stage own;
  };

  struct Buffer {
    size_t storage = 0;
    // For each row or channel.
    int64_t pitch_bytes = 0;
    int64_t bytes = 0;
  };

  TileAxis axis = TileAxis::Rows;
  // Tiles of rows are for the first image, and are repeated for each of the others.
  int64_t images = 1;
  std::vector<Tile> tiles;
  std::vector<Buffer> buffers;
};

// The box of one of the task's inputs that a box of its output reads.
Box box_read(const Task& task, size_t input, const Box& output);

// A task's rounding depends on where its region starts, unless this is 1. It also wastes work on a
// region that is not a multiple of this many rows.
int64_t row_grain(const Task& task, const DeviceTraits& traits);

// The tasks write one storage that is read later, and otherwise only storages that nothing else
// uses. Each of those is all written before it is read, and its views agree on the axis. The last
// task's output is cut into `count` nearly equal parts, at multiples of `unit`.
Tiling cut_into_tiles(std::span<const Task> tasks, TileAxis axis, int64_t count, int64_t unit,
                      const DeviceTraits& traits);

// Calls with equal keys can share a kernel.
Index kernel_key(std::span<const Task> tasks, const Tiling::Call& call);

KernelRequest kernel_request(const Graph& graph, const Schedule& schedule, const Task& task,
                             const Tiling::Call& call);

}  // namespace convserve
