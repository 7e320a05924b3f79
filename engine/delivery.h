#pragma once

#include "engine/preparation.h"

namespace convserve {

// The last stage: gives each of a request's results its form, and writes it to its sink.
//
// The sink is the client's, if the request has a Transfer, and otherwise one that collects the
// output for the reply. Each output is a task of its own that holds the ticket, so the reply
// follows the last of them. A result is either held in memory and sent after its run, or piped and
// sent during it.
class Delivery {
 public:
  explicit Delivery(const Resources& resources) : resources_(resources) {}

  // Refuses a result of this type if it cannot take its form, before any of it is computed.
  static void check(const PreparedRequest& request, const OutputForm& form, const TensorType& type);
  // Whether such a result should be piped.
  static bool streams(const PreparedRequest& request, const OutputForm& form,
                      const TensorType& type);

  // These two take a result for each of the model's outputs, and never wait. The first is called
  // when the run starts, and the second when it has ended well.
  void send_piped(const PreparedRequest& request, const std::vector<StoredTensor>& results) const;
  void send_held(const PreparedRequest& request, const std::vector<StoredTensor>& results) const;
  // After send_piped(), on the caller's thread, for objects that were found in tiles.
  static void send_objects(const PreparedRequest& request, const ObjectsForm& form,
                           const std::vector<std::vector<FoundObject>>& found);

 private:
  void send(const PreparedRequest& request, const std::vector<StoredTensor>& results,
            bool piped) const;
  // Null for the caller's own thread.
  Workers* workers_for(const Ticket& ticket, const OutputForm& form,
                       const StoredTensor& result) const;

  const Resources& resources_;
};

}  // namespace convserve
