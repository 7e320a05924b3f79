#include "runtime/devices.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "backends/cpu/cpu_device.h"
#include "backends/host.h"
#include "graph/error.h"
#include "graph/text.h"

namespace convserve {
namespace {

constexpr size_t kMostDevices = 64;

struct CpuEntry {
  std::string name;
  size_t number = 0;
};

CpuEntry parse_entry(std::string name) {
  std::erase(name, ' ');
  if (name.starts_with("cuda")) {
    fail(Code::Unimplemented, "{}: this version has no GPU back end", in_quotes(name));
  }
  CpuEntry entry{.name = name};
  if (name.starts_with("cpu:")) std::from_chars(&name[4], name.data() + name.size(), entry.number);
  if (name != "cpu" && name != text("cpu:{}", entry.number)) {
    reject("{} is not a device; use auto, cpu, or a list such as cpu:0,cpu:1", in_quotes(name));
  }
  return entry;
}

std::vector<CpuEntry> parse_list(const std::string& list) {
  if (list == "auto") return {{.name = "cpu"}};
  std::vector<CpuEntry> entries;
  for (const auto part : std::views::split(list, ',')) {
    CpuEntry entry = parse_entry({part.begin(), part.end()});
    if (std::ranges::contains(entries, entry.number, &CpuEntry::number)) {
      reject("{} is named twice", in_quotes(entry.name));
    }
    entries.push_back(std::move(entry));
  }
  if (entries.empty() || entries.size() > kMostDevices) {
    reject("name from 1 to {} devices, not {}", kMostDevices, entries.size());
  }
  return entries;
}

// Of one image or volume, whose channels are taken to be its shortest axis.
int64_t pixels_of(const Shape& shape) {
  if (shape.size() < 4 || element_count(shape) == 0) return 0;
  return element_count(shape) / shape[0] / *std::min_element(shape.begin() + 1, shape.end());
}

}  // namespace

Devices::Devices(const DeviceOptions& options) : shard_min_pixels_(options.shard_min_pixels) {
  const std::vector<CpuEntry> entries =
      with_context("--devices", [&] { return parse_list(options.devices); });
  if (options.precision != "fp32") {
    fail(Code::Unimplemented, "--precision {}: the CPU computes in fp32 only",
         in_quotes(options.precision));
  }
  const HostResources host = HostResources::detect();
  const int count = static_cast<int>(entries.size());
  const int total = options.threads.value_or(host.threads);
  HostThreads threads{.has_own_thread = count > 1};
  if (count > total) threads.permits = std::make_shared<std::counting_semaphore<>>(total);
  for (const CpuEntry& entry : entries) {
    const bool gets_a_spare = std::ssize(owned_) < total % count;
    threads.count = std::max((total / count) + (gets_a_spare ? 1 : 0), 1);
    if (host.numa_nodes.size() > 1) {
      threads.processors = host.numa_nodes[entry.number % host.numa_nodes.size()];
    }
    owned_.push_back(cpu::make_device(
        entry.name, threads, options.memory_limit.value_or(host.memory_bytes / 5 * 4 / count)));
    all_.push_back(owned_.back().get());
  }
}

bool Devices::shards(const std::vector<TensorType>& inputs) const {
  return all_.size() > 1 && std::ranges::any_of(inputs, [&](const TensorType& input) {
           return pixels_of(input.shape) >= shard_min_pixels_;
         });
}

}  // namespace convserve
