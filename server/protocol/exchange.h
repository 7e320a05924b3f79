#pragma once

#include "inference.pb.h"
#include "server/service.h"

namespace convserve {

// One ModelInfer request on either transport, from its message until its reply has left.
class Exchange {
 public:
  using Done = std::move_only_function<void(std::optional<Error>)>;

  // Gives the request to the engine. The references must last until `done` is called, on any
  // thread, by when the message has been emptied. An output that went to shared memory has no raw
  // contents, and has its region among its parameters.
  void submit(Service& service, inference::ModelInferRequest& message,
              inference::ModelInferResponse& response, std::function<void()> check_wanted,
              Done done);

  // The reply's part of --max-queue-bytes. Null unless the engine made one.
  const std::shared_ptr<Claim>& buffers() const { return buffers_; }

 private:
  void bind_regions(Service& service, const inference::ModelInferRequest& message,
                    Request& request);
  void export_reply(Response& reply, const inference::ModelInferRequest& message,
                    inference::ModelInferResponse& response) const;

  std::shared_ptr<Claim> buffers_;
  // By the place of each in the request.
  std::map<int, SharedRegion> output_regions_;
};

}  // namespace convserve
