#include "tests/support/simulated_device.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <random>

#include "graph/copy.h"
#include "tests/support/bursts.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

using Bytes = std::pair<const std::byte*, const std::byte*>;

Bytes bytes_under(const View& view, const std::byte* first) {
  if (is_empty(view.region)) return {};
  const int64_t width = size_of(view.dtype);
  Bytes bytes{first, first + width};
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach = (view.region[axis].size() - 1) * view.strides[axis] * width;
    (reach < 0 ? bytes.first : bytes.second) += reach;
  }
  return bytes;
}

// Remembers its views, so that a launch can be checked against them.
struct CheckedKernel : Kernel {
  std::unique_ptr<Kernel> inner;
  std::vector<Operand> inputs;
  View output;

  std::string name() const override { return inner->name(); }
  int64_t scratch_bytes() const override { return inner->scratch_bytes(); }
  bool reads(size_t input) const override { return inner->reads(input); }
  void run(const KernelArguments& arguments) const override { inner->run(arguments); }
};

}  // namespace

struct Simulation::World {
  std::mt19937 engine;
  std::vector<std::unique_ptr<SimulatedDevice>> devices;
  std::function<bool(int64_t)> is_dropped = [](int64_t) { return false; };
  int64_t waits = 0;

  void run_until_idle();
};

class Simulation::SimulatedDevice : public Device, public Stream {
 public:
  SimulatedDevice(World& world, const std::string& back_end)
      : Device(text("simulated:{}", world.devices.size()), INT32_MAX,
               [this](int64_t bytes) { return allocate(bytes); },
               {.shares_host_memory = false, .computes_on_bytes = back_end == "cpu"}),
        world_(world),
        inner_(make_device(back_end)) {}
  // Freeing a buffer uses this class's members.
  ~SimulatedDevice() override { memory().drop_idle(); }

  Stream& stream() override { return *this; }
  Arrangement arrange(const KernelRequest& request) const override {
    return inner_->arrange(request);
  }
  bool takes_strides(const KernelRequest& request) const override {
    return inner_->takes_strides(request);
  }

  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    auto kernel = std::make_unique<CheckedKernel>();
    kernel->inputs = request.inputs;
    kernel->output = request.output;
    inner_->stream().prepare([&] { kernel->inner = inner_->compile(request); });
    synchronize({inner_.get()});
    return kernel;
  }

  void launch(Launch launch) override {
    add([this, launch = std::move(launch)] {
      const auto& kernel = dynamic_cast<const CheckedKernel&>(*launch.kernel);
      for (size_t i = 0; i < launch.inputs.size(); ++i) {
        if (kernel.inputs[i].is_present && kernel.reads(i))
          require(bytes_under(kernel.inputs[i].view, launch.inputs[i]));
      }
      require(bytes_under(kernel.output, launch.output));
      require({launch.scratch, launch.scratch + kernel.scratch_bytes()});
      inner_->stream().launch(launch);
      synchronize({inner_.get()});
    });
  }

  void copy(View from, const std::byte* source, View to, std::byte* target) override {
    add([=, this] {
      const Bytes read = bytes_under({to.dtype, to.whole, to.region, from.strides}, source);
      const Bytes written = bytes_under(to, target);
      const bool owns_source = touch(read);
      require(owns_source ? read : written);
      const Bytes other = owns_source ? written : read;
      if (std::ranges::none_of(world_.devices, [&](auto& peer) { return peer->touch(other); })) {
        fail(Code::Internal, "{} copies to or from memory that no device owns", name());
      }
      if (read.first < written.second && written.first < read.second) {
        fail(Code::Internal, "a copy on {} overlaps itself", name());
      }
      copy_elements(from, source, to, target);
    });
  }

  // Through a buffer on the host, so that the functions never see the device's memory.
  void upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) override {
    add([=, this] {
      require({target, target + bytes});
      std::vector<std::byte> staged(bytes, std::byte{0xff});
      fill(staged.data());
      std::ranges::copy(staged, target);
    });
  }

  void download(const std::byte* source, int64_t bytes,
                std::function<void(const std::byte*)> drain) override {
    add([=, this] {
      require({source, source + bytes});
      drain(std::vector<std::byte>(source, source + bytes).data());
    });
  }

  Event record() override {
    const auto is_reached = std::make_shared<bool>();
    queue_.emplace_back([is_reached] { return *is_reached = true; });
    return is_reached;
  }

  void wait(Event event) override {
    if (world_.is_dropped(world_.waits++)) return;
    queue_.emplace_back([event] { return *static_cast<bool*>(event.get()); });
  }

  // Nothing runs until someone waits, so every stream has all of its turn's work to choose from.
  void notify(std::function<void(std::exception_ptr)> done) override {
    world_.run_until_idle();
    done(std::exchange(failure_, nullptr));
  }

  void prepare(std::function<void()> work) override { add(std::move(work)); }
  double busy_seconds() const override { return 0; }

  bool is_idle() const { return queue_.empty(); }
  int64_t bytes_touched() const { return touched_; }

  bool try_one() {
    if (queue_.empty() || !queue_.front()()) return false;
    queue_.pop_front();
    return true;
  }

 private:
  Buffer allocate(int64_t bytes) {
    Buffer pages = allocate_host_pages(bytes);
    std::memset(pages.get(), 0xff, bytes);
    blocks_[newest_ = pages.get()] = bytes;
    touched_ = 0;
    return {pages.get(), [this, pages](std::byte* data) { blocks_.erase(data); }};
  }

  bool touch(Bytes bytes) {
    if (bytes.first == bytes.second) return true;
    auto block = blocks_.upper_bound(bytes.first);
    if (block == blocks_.begin()) return false;
    const auto [start, length] = *--block;
    if (bytes.second > start + length) return false;
    if (start == newest_) touched_ = std::max(touched_, bytes.second - start);
    return true;
  }

  void require(Bytes bytes) {
    if (!touch(bytes)) fail(Code::Internal, "{} was given memory that is not its own", name());
  }

  void add(std::function<void()> work) {
    queue_.emplace_back([this, work = std::move(work)] {
      try {
        if (!failure_) work();
      } catch (...) {
        failure_ = std::current_exception();
      }
      return true;
    });
  }

  World& world_;
  std::unique_ptr<Device> inner_;
  // Each returns false if it must still wait.
  std::deque<std::function<bool()>> queue_;
  std::exception_ptr failure_;
  std::map<const std::byte*, int64_t> blocks_;
  const std::byte* newest_ = nullptr;
  int64_t touched_ = 0;
};

void Simulation::World::run_until_idle() {
  std::vector<size_t> order = row_major_order(devices.size());
  run_in_bursts(
      order, engine, [&](size_t i) { return devices[i]->try_one(); },
      [&] { return std::ranges::all_of(devices, &SimulatedDevice::is_idle); });
}

Simulation::Simulation(size_t count, const std::string& back_end, unsigned seed)
    : world_(std::make_unique<World>(std::mt19937(seed))) {
  while (devices_.size() < count) {
    world_->devices.push_back(std::make_unique<SimulatedDevice>(*world_, back_end));
    devices_.push_back(world_->devices.back().get());
  }
}

Simulation::~Simulation() = default;

void Simulation::drop_waits(std::function<bool(int64_t)> is_dropped) {
  world_->is_dropped = std::move(is_dropped);
}

int64_t Simulation::bytes_touched(size_t device) const {
  return world_->devices[device]->bytes_touched();
}

}  // namespace convserve::test
