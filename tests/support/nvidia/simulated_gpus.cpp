#include "tests/support/nvidia/simulated_gpus.h"

#include <algorithm>
#include <cstring>

#include "tests/support/bursts.h"

namespace convserve::test {

using Kind = GpuTask::Kind;

void* SimulatedGpus::allocate(int owner, size_t bytes) {
  constexpr size_t kAlignment = 256;
  std::vector<std::byte> memory(bytes + kAlignment, std::byte{0xff});
  void* first = memory.data();
  size_t room = memory.size();
  std::align(kAlignment, bytes, first, room);
  memory.resize(memory.size() - room + bytes);
  blocks[static_cast<std::byte*>(first)] = {owner, std::move(memory), bytes};
  if (owner == kHost) counts.pinned_bytes += static_cast<int64_t>(bytes);
  return first;
}

void SimulatedGpus::free(void* first) {
  auto node = blocks.extract(static_cast<std::byte*>(first));
  if (!node) throw std::logic_error("there is no such block to free");
  Block& block = freed.emplace_back(std::move(node.mapped()));
  std::memset(block.bytes.data(), 0xff, block.bytes.size());
  if (block.owner == kHost) counts.pinned_bytes -= static_cast<int64_t>(block.size);
}

bool SimulatedGpus::is_freed_memory_untouched() const {
  return std::ranges::all_of(freed, [](const Block& block) {
    const std::byte* const first = block.bytes.data();
    return *first == std::byte{0xff} && std::memcmp(first, first + 1, block.bytes.size() - 1) == 0;
  });
}

int SimulatedGpus::owner_of(const void* first, size_t bytes) const {
  const auto* address = static_cast<const std::byte*>(first);
  const auto next = blocks.upper_bound(address);
  if (next == blocks.begin()) return 0;
  const Block& block = std::prev(next)->second;
  return address + bytes <= std::to_address(block.bytes.end()) ? block.owner : 0;
}

void SimulatedGpus::enqueue(CUstream_st& stream, GpuTask task) {
  task.serial = next_serial++;
  if (stream.capture) {
    stream.capture->tasks.push_back(std::move(task));
  } else {
    stream.queue.push_back(std::move(task));
  }
}

bool SimulatedGpus::has_earlier(Kind kind, int gpu, int64_t serial) const {
  return std::ranges::any_of(streams, [&](const CUstream_st* stream) {
    const auto first = std::ranges::find(stream->queue, kind, &GpuTask::kind);
    return stream->gpu == gpu && first != stream->queue.end() && first->serial < serial;
  });
}

bool SimulatedGpus::try_one(CUstream_st& stream) {
  if (stream.queue.empty() || hung.contains(stream.gpu)) return false;
  const GpuTask& task = stream.queue.front();
  if (task.after && !*task.after) return false;
  if (task.kind == Kind::Upload && has_earlier(Kind::Kernel, stream.gpu, task.serial))
    ++counts.early_uploads;
  if (task.kind == Kind::Kernel && has_earlier(Kind::Download, stream.gpu, task.serial))
    ++counts.late_downloads;
  if (task.kind == Kind::Marker || !broken.contains(stream.gpu)) task.run();
  stream.queue.pop_front();
  return true;
}

void SimulatedGpus::run_until(const std::function<bool()>& is_done) {
  run_in_bursts(streams, engine, [&](CUstream_st* stream) { return try_one(*stream); }, is_done);
}

void SimulatedGpus::finish_work_of(int gpu) {
  run_until([&] {
    return std::ranges::all_of(
        streams, [&](const CUstream_st* one) { return one->gpu != gpu || one->queue.empty(); });
  });
}

}  // namespace convserve::test
