#include "runtime/gpus.h"

#include <algorithm>
#include <map>

#include "backends/cuda/cuda_device.h"
#include "graph/error.h"
#include "runtime/selftest.h"

namespace convserve {
namespace {

cuda::Precision precision_named(const std::string& name) {
  using enum cuda::Precision;
  const std::map<std::string, cuda::Precision> precisions = {
      {"fp32", Fp32}, {"tf32", Tf32}, {"fp16", Fp16}, {"bf16", Bf16}};
  return precisions.at(name);
}

cuda::Fusion fusion_named(const std::string& name) {
  using enum cuda::Fusion;
  const std::map<std::string, cuda::Fusion> fusions = {
      {"off", Off}, {"ready", Ready}, {"compiled", Compiled}};
  return fusions.at(name);
}

void require_selftest(Device& device) {
  for (const SelftestResult& result : selftest(device)) {
    if (result.failure.empty()) continue;
    fail(Code::Unavailable, "{} failed its self-test on {}: {}; `convserve selftest` shows more",
         device.name(), result.name, result.failure);
  }
}

}  // namespace

std::vector<std::unique_ptr<Device>> open_gpus(std::vector<int> indices,
                                               const DeviceOptions& options) {
  cuda::require_driver();
  const cuda::Library& library = cuda::load_library();
  const int count = library.count_gpus();
  if (indices.empty()) {
    for (int index = 0; index < count; ++index) indices.push_back(index);
  }
  std::map<int, int64_t> limits;
  for (const int index : indices) {
    if (index >= count)
      fail(Code::Unavailable, "there is no cuda:{}; there are {} GPUs", index, count);
    limits[index] = options.memory_limit.value_or(library.free_bytes(index) / 5 * 4 /
                                                  std::ranges::count(indices, index));
  }
  const cuda::Precision precision = precision_named(options.precision);
  std::vector<std::unique_ptr<Device>> devices;
  for (auto entry = indices.begin(); entry != indices.end(); ++entry) {
    const auto earlier = std::count(indices.begin(), entry, *entry);
    const std::string name = text("cuda:{}{}", *entry, earlier > 0 ? text("/{}", earlier) : "");
    devices.push_back(with_context(name, [&] {
      return cuda::make_device(name, library.open(*entry, precision), precision, limits[*entry],
                               fusion_named(options.gpu_fusion));
    }));
    for (const auto& [peer, limit] : limits) library.connect(*entry, peer);
    if (options.checks_gpus) require_selftest(*devices.back());
  }
  return devices;
}

}  // namespace convserve
