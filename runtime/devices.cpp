#include "runtime/devices.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "backends/cpu/cpu_device.h"
#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "runtime/gpus.h"

namespace convserve {
namespace {

constexpr size_t kMostDevices = 64;

struct Entry {
  std::string name;
  bool is_gpu = false;
  uint16_t number = 0;
};

Entry parse_entry(std::string name) {
  std::erase(name, ' ');
  Entry entry{.name = name, .is_gpu = name.starts_with("cuda")};
  const std::string kind = entry.is_gpu ? "cuda" : "cpu";
  if (name.starts_with(kind + ":")) {
    std::from_chars(&name[kind.size() + 1], name.data() + name.size(), entry.number);
  }
  if (name != kind && name != text("{}:{}", kind, entry.number)) {
    reject("{} is not a device; use auto, cpu, cuda, or a list such as cuda:0,cuda:1",
           in_quotes(name));
  }
  return entry;
}

std::vector<Entry> parse_list(const std::string& list) {
  std::vector<Entry> entries;
  for (const auto part : std::views::split(list, ',')) {
    Entry entry = parse_entry({part.begin(), part.end()});
    if (std::ranges::contains(entries, !entry.is_gpu, &Entry::is_gpu)) {
      reject("GPUs and CPU devices cannot be mixed");
    }
    if (!entry.is_gpu && std::ranges::contains(entries, entry.number, &Entry::number)) {
      reject("{} is named twice", in_quotes(entry.name));
    }
    entries.push_back(std::move(entry));
  }
  if (entries.size() > 1 && std::ranges::contains(entries, "cuda", &Entry::name)) {
    reject("cuda means every GPU, so it stands alone; in a list, write cuda:0");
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

cpu::Layers cpu_layers(const DeviceOptions& options) {
  if (options.precision == "fp32") {
    return options.cpu_kernels == "onednn" ? cpu::Layers::OneDnn : cpu::Layers::Fastest;
  }
  if (options.precision != "bf16") {
    fail(Code::Unimplemented, "--precision {}: the CPU computes in fp32 or bf16",
         in_quotes(options.precision));
  }
  if (!cpu::has_bfloat16()) {
    fail(Code::Unimplemented,
         "--precision bf16 needs a processor with AVX512_BF16 or AMX, and this one has neither; "
         "use fp32");
  }
  return cpu::Layers::BFloat16;
}

std::vector<std::unique_ptr<Device>> open_cpus(const std::vector<Entry>& entries,
                                               const DeviceOptions& options) {
  const cpu::Layers layers = cpu_layers(options);
  const HostResources host = HostResources::detect();
  const int count = static_cast<int>(entries.size());
  const int total = options.threads.value_or(host.threads);
  HostThreads threads{.executors = options.executors};
  if (count > total) threads.permits = std::make_shared<std::counting_semaphore<>>(total);
  std::vector<std::unique_ptr<Device>> devices;
  for (const Entry& entry : entries) {
    const bool gets_a_spare = std::ssize(devices) < total % count;
    threads.count = std::max((total / count) + (gets_a_spare ? 1 : 0), 1);
    if (host.numa_nodes.size() > 1) {
      const NumaNode& own = host.numa_nodes[entry.number % host.numa_nodes.size()];
      threads.nodes = count > 1 ? std::vector<NumaNode>{own} : host.numa_nodes;
    }
    devices.push_back(cpu::make_device(
        entry.name, threads, options.memory_limit.value_or(host.memory_bytes / 2 / count), layers));
  }
  return devices;
}

std::vector<std::unique_ptr<Device>> open_list(const DeviceOptions& options,
                                               std::vector<std::string>& warnings) {
  const std::vector<Entry> entries = parse_list(options.devices);
  if (!entries.front().is_gpu) return open_cpus(entries, options);
  if (entries.front().name == "cuda") return open_gpus({}, options, warnings);
  std::vector<int> indices(entries.size());
  std::ranges::transform(entries, indices.begin(), &Entry::number);
  return open_gpus(indices, options, warnings);
}

}  // namespace

std::shared_ptr<ByteBudget> make_buffer_budget(std::optional<int64_t> limit) {
  return std::make_shared<ByteBudget>(limit.value_or(HostResources::detect().memory_bytes / 5),
                                      "request and reply buffers", "--max-queue-bytes");
}

Devices::Devices(const DeviceOptions& options) : shard_min_pixels_(options.shard_min_pixels) {
  if (options.devices != "auto") {
    owned_ = with_context("--devices " + in_quotes(options.devices),
                          [&] { return open_list(options, warnings_); });
  } else {
    try {
      owned_ = open_gpus({}, options, warnings_);
    } catch (const Error& error) {
      warnings_.clear();
      why_no_gpu_ = error.what();
    }
  }
  if (owned_.empty()) {
    owned_ = with_context("there is no GPU to use (" + why_no_gpu_ + ")",
                          [&] { return open_cpus({{.name = "cpu"}}, options); });
  }
  for (const std::unique_ptr<Device>& device : owned_) all_.push_back(device.get());
}

std::vector<Device*> Devices::usable() const {
  std::vector<Device*> intact = all_;
  std::erase_if(intact, [](Device* device) { return device->stream().is_broken(); });
  if (intact.empty()) {
    fail(Code::Unavailable, "every device has failed, and the process must be restarted; {}: {}",
         all_.front()->name(), all_.front()->stream().damage().value_or(""));
  }
  return intact;
}

std::vector<std::vector<Device*>> Devices::choices(const std::vector<TensorType>& inputs) const {
  if (shards(inputs)) return {usable()};
  std::vector<std::vector<Device*>> each;
  each.reserve(all_.size());
  for (Device* device : usable()) each.push_back({device});
  return each;
}

bool Devices::shards(const std::vector<TensorType>& inputs) const {
  const auto is_large = [&](const TensorType& input) {
    return pixels_of(input.shape) >= shard_min_pixels_;
  };
  return std::ranges::any_of(inputs, is_large) && usable().size() > 1;
}

}  // namespace convserve
