#include "engine/tail_run.h"

#include "engine/delivery.h"
#include "graph/interpreter.h"
#include "runtime/host_evaluator.h"

namespace convserve {
namespace {

std::vector<Tensor> read_all(const std::vector<StoredTensor>& stored) {
  std::vector<Tensor> tensors(stored.size());
  std::ranges::transform(stored, tensors.begin(), &StoredTensor::read_all);
  return tensors;
}

const Graph& tail_of(const Model& model) {
  if (!model.tail) fail(Code::Internal, "the model has no tail");
  return *model.tail;
}

// The part of a request's claim that its tail's tensors hold, until this goes.
class TailMemory : public std::enable_shared_from_this<TailMemory> {
 public:
  explicit TailMemory(Claim& claim) : claim_(claim) {}
  TailMemory(const TailMemory&) = delete;
  TailMemory& operator=(const TailMemory&) = delete;
  ~TailMemory() { claim_.shrink(Use::Results, bytes_); }

  // The result may outlast it, and then holds nothing.
  std::shared_ptr<void> reserve(int64_t bytes) {
    claim_.grow(Use::Results, bytes);
    bytes_ += bytes;
    return {this, [weak = weak_from_this(), bytes](TailMemory* /*perhaps gone*/) {
              if (const std::shared_ptr<TailMemory> memory = weak.lock()) {
                memory->bytes_ -= bytes;
                memory->claim_.shrink(Use::Results, bytes);
              }
            }};
  }

 private:
  Claim& claim_;
  std::atomic<int64_t> bytes_ = 0;
};

class TailRun : public std::enable_shared_from_this<TailRun> {
 public:
  TailRun(PreparedRequest request, const std::vector<StoredTensor>& planned,
          const Resources& resources, TailDone done)
      : request_(std::move(request)),
        resources_(resources),
        done_(std::move(done)),
        memory_(std::make_shared<TailMemory>(ticket().memory())),
        interpreter_(tail_of(ticket().model()), read_all(planned), evaluate_on_host,
                     [this](int64_t bytes) { return memory_->reserve(bytes); }) {}

  void go_on() {
    ticket().run(&resources_.encoders, "", [self = shared_from_this()] { self->take_turn(); });
  }

 private:
  Ticket& ticket() const { return *request_.ticket; }

  void take_turn() {
    constexpr std::chrono::milliseconds kTurn(20);
    const Clock::time_point end = Clock::now() + kTurn;
    do {
      ticket().check_wanted();
      if (work_ && next_piece_ < work_->pieces.size()) {
        submit(std::move(work_->pieces[next_piece_++]));
        return;
      }
      if (work_) interpreter_.end_subnet(work_->results);
      work_.reset();
      const Interpreter::State state = interpreter_.step();
      if (state == Interpreter::State::Done) {
        finish();
        return;
      }
      if (state == Interpreter::State::CallsSubnet) {
        Subnet& subnet = *ticket().model().subnets[interpreter_.subnet()];
        work_ = subnet.divide(interpreter_.subnet_inputs(),
                              [&](const TensorType& type) { return interpreter_.allocate(type); });
        next_piece_ = 0;
      }
    } while (Clock::now() < end);
    go_on();
  }

  void submit(Subnet::Piece piece) {
    PreparedRequest run{.ticket = request_.ticket,
                        .place = {.arrival = Clock::now(), .priority = request_.place.priority},
                        .must_run_alone = true};
    for (const Tensor& input : piece.inputs) {
      run.inputs.push_back({.type = input.type(), .value = input});
    }
    run.subnet = {piece.plans, std::move(piece.outputs),
                  [self = shared_from_this()] { self->go_on(); }};
    resources_.submit(std::move(run));
  }

  void finish() {
    const std::vector<Tensor> made = interpreter_.outputs();
    memory_.reset();
    Claim& claim = ticket().memory();
    for (const OutputForm& form : request_.outputs) {
      const TensorType& type = made[form.index()].type();
      Delivery::check(request_, form, type);
      claim.grow(Use::Results, type.bytes());
      claim.grow(Use::Encoders,
                 form.working_bytes(type, /*is_piped=*/false, !ticket().request().transfer));
    }
    done_(request_, {made.begin(), made.end()});
  }

  // First, so that its ticket goes last.
  PreparedRequest request_;
  const Resources& resources_;
  TailDone done_;
  std::shared_ptr<TailMemory> memory_;
  Interpreter interpreter_;
  // The subnet that is under way.
  std::optional<Subnet::Work> work_;
  size_t next_piece_ = 0;
};

}  // namespace

void start_tail(PreparedRequest request, const std::vector<StoredTensor>& planned,
                const Resources& resources, TailDone done) {
  std::make_shared<TailRun>(std::move(request), planned, resources, std::move(done))->go_on();
}

}  // namespace convserve
