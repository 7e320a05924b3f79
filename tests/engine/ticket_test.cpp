#include "engine/ticket.h"

#include <future>
#include <latch>

#include "engine/metrics.h"
#include "io/spool.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

class Tickets : public testing::Test {
 protected:
  std::shared_ptr<Ticket> issue() {
    return std::make_shared<Ticket>(
        Request{}, model, metrics.of_model("net", "1"), resources,
        [this](Reply made, const StageSeconds& /*stages*/) { promise.set_value(std::move(made)); });
  }

  bool has_replied() const {
    return reply.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  TemporaryFolder folder;
  std::shared_ptr<Model> model =
      load_model(source_at(folder.write("net.onnx",
                                        ModelText{"y = Relu(x)", {{"x", noise({2})}}}.serialize())),
                 1);
  std::shared_ptr<ByteBudget> buffers = std::make_shared<ByteBudget>(100, "buffers", "--flag");
  Metrics metrics{{}, buffers};
  std::promise<Reply> promise;
  std::future<Reply> reply = promise.get_future();
  Resources resources{workers, workers, workers, buffers, {}, nullptr, [] {}};
  Workers workers{Workers::kAsManyAsNeeded};
};

TEST_F(Tickets, ReplyWhenTheLastTaskEndsAndAfterWhatItHeldHasGone) {
  std::latch may_end(1);
  std::shared_ptr<Ticket> ticket = issue();
  std::shared_ptr<void> held(nullptr, [&](void*) { EXPECT_FALSE(has_replied()); });
  ticket->run(&workers, "", [&may_end, held = std::move(held)] { may_end.wait(); });
  ticket->confirm_outputs();
  ticket.reset();
  EXPECT_FALSE(has_replied());
  may_end.count_down();
  reply.wait();
  EXPECT_TRUE(reply.get());
}

TEST_F(Tickets, ReplyWithTheFirstFailureAndReleaseWhoeverWaitsAtAPipe) {
  std::shared_ptr<Ticket> ticket = issue();
  const auto early = std::make_shared<Spool>(1, SpillFolder());
  const auto late = std::make_shared<Spool>(1, SpillFolder());
  ticket->watch(early);
  ticket->memory().grow(Use::Messages, 60);
  for (const auto& spool : {early, late}) {
    ticket->run(&workers, "reading", [spool] {
      std::byte byte{};
      spool->read(0, {&byte, 1});
    });
  }
  ticket->run(nullptr, "input 'x'", [] { reject("it is bad"); });
  ticket->watch(late);
  ticket->confirm_outputs();
  ticket.reset();
  const Reply failed = reply.get();
  ASSERT_FALSE(failed);
  EXPECT_STREQ(failed.error().what(), "model 'net': input 'x': it is bad");
  EXPECT_EQ(buffers->used(), 0);
}

TEST_F(Tickets, NeverReplyWithSuccessIfTheyAreMerelyDropped) {
  issue();
  EXPECT_EQ(reply.get().error().code(), Code::Internal);
}

TEST_F(Tickets, HandTheirMemoryToTheResponse) {
  std::shared_ptr<Ticket> ticket = issue();
  ticket->memory().grow(Use::Messages, 60);
  ticket->confirm_outputs();
  ticket.reset();
  Reply answer = reply.get();
  EXPECT_EQ(buffers->used(), 60);
  answer->buffers.reset();
  EXPECT_EQ(buffers->used(), 0);
}

}  // namespace
}  // namespace convserve::test
