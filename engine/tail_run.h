#pragma once

#include "engine/preparation.h"

namespace convserve {

using TailDone =
    std::move_only_function<void(const PreparedRequest&, const std::vector<StoredTensor>&)>;

// Makes a model's outputs from its plan's, and calls `done` with them unless the request fails.
//
// The host's steps run on the encoders' threads, in turns. Each run of a subnet goes back through
// the queue, so it gets the devices on the same terms as any other work, and no thread waits for
// it.
void start_tail(PreparedRequest request, const std::vector<StoredTensor>& planned,
                const Resources& resources, TailDone done);

}  // namespace convserve
