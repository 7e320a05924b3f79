#include "engine/ticket.h"

#include "base/text.h"
#include "engine/output_sink.h"

namespace convserve {

Ticket::Ticket(Request request, std::shared_ptr<Model> model, std::shared_ptr<ModelMetrics> metrics,
               const Resources& resources, Done done)
    : request_(std::move(request)),
      model_(std::move(model)),
      resources_(resources),
      memory_(std::make_shared<Claim>(resources.buffers)),
      timer_(std::move(metrics)),
      response_{.model = model_->name, .version = model_->version},
      done_(std::move(done)) {}

Ticket::~Ticket() {
  int64_t spilled = 0;
  for (const std::shared_ptr<ByteBuffer>& bytes : std::exchange(piped_, {}))
    spilled += bytes->bytes_written_to_disk();
  timer_.metrics().record_traffic(0, spilled);
  Reply reply = make_reply();
  done_(std::move(reply), timer_.seconds());
}

Reply Ticket::make_reply() {
  Response response = std::move(response_);
  response.buffers = std::move(memory_);
  try {
    if (failure_) throw Error(*failure_);
    if (!has_outputs_)
      throw Error(Code::Internal, "the request was dropped before it had a result");
    int64_t bytes = 0;
    for (const WireTensor& output : response.outputs) bytes += std::ssize(output.bytes);
    if (!request_.is_in_process) require_one_message(bytes);
  } catch (const Error& error) {
    return std::unexpected(error.within("model " + in_quotes(model_->name)));
  }
  timer_.end(Stage::Encode);
  return response;
}

void Ticket::run(Workers* workers, std::string context, std::move_only_function<void()> work) {
  auto task = [ticket = shared_from_this(), context = std::move(context),
               work = std::move(work)] mutable {
    try {
      std::exchange(work, nullptr)();
    } catch (const std::exception& exception) {
      const Error error = Error::from(exception);
      ticket->fail(context.empty() ? error : error.within(context));
    }
  };
  workers != nullptr ? workers->post(std::move(task), model_->name) : task();
}

void Ticket::watch(std::shared_ptr<ByteBuffer> bytes) {
  Pipe* pipe = bytes ? bytes->pipe() : nullptr;
  if (pipe == nullptr) return;
  std::unique_lock lock(mutex_);
  piped_.push_back(std::move(bytes));
  const std::optional<Error> failure = failure_;
  lock.unlock();
  if (failure) pipe->abort(*failure);
}

void Ticket::fail(const Error& error) {
  std::unique_lock lock(mutex_);
  if (failure_) return;
  failure_ = error;
  const std::vector<std::shared_ptr<ByteBuffer>> piped = piped_;
  lock.unlock();
  for (const std::shared_ptr<ByteBuffer>& bytes : piped) bytes->pipe()->abort(error);
  resources_.wake_dispatcher();
}

void Ticket::check_wanted() const {
  request_.check_wanted();
  const std::scoped_lock lock(mutex_);
  if (failure_) throw Error(*failure_);
}

void Ticket::confirm_outputs() {
  const std::scoped_lock lock(mutex_);
  has_outputs_ = true;
}

}  // namespace convserve
