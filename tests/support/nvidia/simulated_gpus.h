#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "tests/support/nvidia/simulated_cuda.h"

// The state behind SimulatedCuda.
namespace convserve::test {

struct GpuTask {
  enum class Kind : uint8_t { Marker, Kernel, Upload, Download };

  Kind kind = Kind::Marker;
  std::function<void()> run = [] {};
  // It cannot start until this is true.
  std::shared_ptr<bool> after;
  int64_t serial = 0;
};

}  // namespace convserve::test

// CUDA's headers name these and leave them undefined.
// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {
  std::vector<convserve::test::GpuTask> tasks;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUmemPoolHandle_st {};

struct CUstream_st {
  int gpu;
  std::deque<convserve::test::GpuTask> queue;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  int gpu;
  bool has_time;
  // Of its latest recording.
  std::shared_ptr<bool> is_reached;
};
// NOLINTEND(readability-identifier-naming)

namespace convserve::test {

struct SimulatedGpus {
  static constexpr int kHost = -1;

  struct Block {
    int owner;
    std::vector<std::byte> bytes;
    size_t size;
  };

  std::mt19937 engine;
  std::vector<CUstream_st*> streams;
  std::map<const std::byte*, Block> blocks;
  // Kept, and filled with NaN, to show any later use.
  std::vector<Block> freed;
  std::set<int> broken;
  std::set<int> hung;
  std::map<std::pair<int, int>, SimulatedCuda::PeerFault> peer_faults;
  SimulatedCuda::Counts counts;
  int64_t failing_call = -1;
  int64_t live_handles = 0;
  int64_t next_serial = 0;

  void* allocate(int owner, size_t bytes);
  void free(void* first);
  bool is_freed_memory_untouched() const;
  // The GPU or kHost that holds all of the range, else 0.
  int owner_of(const void* first, size_t bytes) const;

  void enqueue(CUstream_st& stream, GpuTask task);
  void run_until(const std::function<bool()>& is_done);
  void finish_work_of(int gpu);

 private:
  bool try_one(CUstream_st& stream);
  bool has_earlier(GpuTask::Kind kind, int gpu, int64_t serial) const;
};

}  // namespace convserve::test
