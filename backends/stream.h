#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/layout.h"

namespace convserve {

class Kernel;

// The kernel and the memory must last until it has run.
struct Launch {
  const Kernel* kernel = nullptr;
  // Null for an absent input.
  std::vector<const std::byte*> inputs;
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
  // Goes before the message of a failure.
  std::string_view context;
  // As in KernelArguments.
  double* step_seconds = nullptr;
  int64_t scratch_bytes = 0;
};

// A point in one stream's work. Only streams of the same kind know what it holds.
using Event = std::shared_ptr<void>;

// What a stream keeps of a list of launches, to repeat them quickly.
using Recording = std::shared_ptr<void>;

// One device's queue. Its work happens in order, perhaps after the call has returned, and in no
// order with another stream's unless an event says so. One thread feeds all streams.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(Launch launch) = 0;
  // With one recording, the launches differ from call to call only in the arena that they use.
  virtual void launch_all(std::vector<Launch> launches, Recording& /*recording*/) {
    for (Launch& one : launches) launch(std::move(one));
  }
  // One side is in this device's memory; the other may be in a peer's.
  virtual void copy(View from, const std::byte* source, View to, std::byte* target) = 0;
  // The function is given a stretch of the device's memory, in a form that the host can address.
  // `fill` may be called at once, and `drain` as late as the next notify().
  virtual void upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) = 0;
  virtual void download(const std::byte* source, int64_t bytes,
                        std::function<void(const std::byte*)> drain) = 0;

  virtual Event record() = 0;
  virtual void wait(Event event) = 0;

  // Calls `done`, on any thread, with the first failure since the last notify(). After a failure
  // the stream skips work up to here, and holds up no other. Work that follows is ordered after
  // this only if it is given after `done` was called.
  virtual void notify(std::function<void(std::exception_ptr)> done) = 0;
  // Runs `work` on the thread that compiles the device's kernels. It counts as work for notify().
  virtual void prepare(std::function<void()> work) = 0;

  // Why work that was given since the last call runs more slowly than it should, if it does.
  virtual std::optional<std::string> take_warning() { return std::nullopt; }

  // Time spent on kernels and copies. Any thread may ask.
  virtual double busy_seconds() const = 0;
  // The failure that only a new process can get over, if there was one. Any thread may ask.
  virtual std::optional<std::string> damage() const { return std::nullopt; }
  bool is_broken() const { return damage().has_value(); }

  // These two are for a watchdog, on any thread. A device that cannot hang has no use for them.
  // While a thread waits for the device: a number that stays the same until that wait is over.
  virtual std::optional<uint64_t> oldest_wait() const { return std::nullopt; }
  // Makes the stream broken, and fails its work without waiting for the device any longer.
  virtual void abandon(const std::string& /*reason*/) {}
};

}  // namespace convserve
