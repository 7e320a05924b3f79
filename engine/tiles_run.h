#pragma once

#include "engine/preparation.h"

namespace convserve {

// Runs a request on its model's tiles, and delivers its outputs.
//
// A pump reads the input one row of tiles at a time, and blends or merges the results in order.
// Each batch of tiles goes through the queue, so it gets the devices on the same terms as any other
// work.
void start_tiles(PreparedRequest request, const Resources& resources);

}  // namespace convserve
