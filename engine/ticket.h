#pragma once

#include <memory>
#include <mutex>

#include "engine/request.h"
#include "engine/resources.h"
#include "engine/stage_timer.h"
#include "repository/model.h"

namespace convserve {

// A request that has not been answered yet. Every stage and task that works for it holds its
// ticket, and the reply is sent when the last holder lets go, on that holder's thread.
//
// The reply is the first error that anyone gave to fail(), or else response(). A holder lets go of
// the ticket after all else that it has of the request, so that its memory and spill files are free
// by the time that the client has the reply.
class Ticket : public std::enable_shared_from_this<Ticket> {
 public:
  using Done = std::move_only_function<void(Reply, const StageSeconds&)>;

  Ticket(Request request, std::shared_ptr<Model> model, std::shared_ptr<ModelMetrics> metrics,
         const Resources& resources, Done done);
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  const Request& request() const { return request_; }
  Model& model() const { return *model_; }
  // The request's part of the limit on buffers. It goes to the transport with the response.
  Claim& memory() const { return *memory_; }
  // These two belong to the stage that has the request, except that each output has its own task.
  StageTimer& timer() { return timer_; }
  Response& response() { return response_; }

  // Any thread may call the rest. This one runs `work` on one of those threads, or at once if there
  // are none, and gives what it throws to fail(), after `context` if there is one.
  void run(Workers* workers, std::string context, std::move_only_function<void()> work);
  // If the bytes have a pipe, a failure aborts it, so that no one is left waiting there.
  void watch(std::shared_ptr<ByteBuffer> bytes);
  void fail(const Error& error);
  // Throws if the request has failed, or its client has gone.
  void check_wanted() const;
  // Says that every output is on its way. A ticket that is dropped before this replies with an
  // error.
  void confirm_outputs();

 private:
  Reply make_reply();

  Request request_;
  std::shared_ptr<Model> model_;
  const Resources& resources_;
  std::shared_ptr<Claim> memory_;
  StageTimer timer_;
  Response response_;
  Done done_;

  mutable std::mutex mutex_;
  std::optional<Error> failure_;
  bool has_outputs_ = false;
  std::vector<std::shared_ptr<ByteBuffer>> piped_;
};

}  // namespace convserve
