#pragma once

#include <memory>
#include <vector>

#include "backends/device.h"

namespace convserve::test {

// Devices that behave as GPUs may. Their streams run in a random order that events alone constrain,
// their memory starts as NaN, and a kernel given memory that is not its device's fails.
class Simulation {
 public:
  // They compute with `back_end`'s kernels.
  Simulation(size_t count, const std::string& back_end, unsigned seed);
  ~Simulation();

  const std::vector<Device*>& devices() const { return devices_; }

  // Lets a test show that the simulation notices a missing wait. Each is counted from 0 as it is
  // issued, and dropped if `is_dropped` says so.
  void drop_waits(std::function<bool(int64_t)> is_dropped);

  // Past the last byte of its arena that a device has read or written, scratch included.
  int64_t bytes_touched(size_t device) const;

 private:
  class SimulatedDevice;
  struct World;

  std::unique_ptr<World> world_;
  std::vector<Device*> devices_;
};

}  // namespace convserve::test
