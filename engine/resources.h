#pragma once

#include <functional>
#include <memory>

#include "base/workers.h"
#include "io/spill_folder.h"

namespace convserve {

class SavedShapes;
struct PreparedRequest;

// What the engine lends to the stages of every request. All of it outlives the requests.
struct Resources {
  // A fixed number of threads each, for decoding and for encoding what is wholly in memory. They
  // are apart because a decoder may wait for memory, which finishing a reply gives back.
  Workers& decoders;
  Workers& encoders;
  // As many threads as are needed, for work that waits for a client or for a run.
  Workers& pumps;
  // The limit on requests' and replies' buffers.
  std::shared_ptr<ByteBudget> buffers;
  SpillFolder spill_folder;
  // May be null.
  SavedShapes* saved_shapes;
  // Makes the dispatcher look again at which requests are still wanted.
  std::function<void()> wake_dispatcher;
  // Puts a request in the queue.
  std::function<void(PreparedRequest)> submit;
};

}  // namespace convserve
