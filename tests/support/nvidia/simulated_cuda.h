#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace convserve::test {

// While one exists, it answers the CUDA runtime's calls. Work runs only when a thread waits for it,
// in a random order that streams and events alone constrain, and memory starts as NaN. A call that
// CUDA would refuse fails the test, as does anything that is not freed in the end, or is written
// after it was freed. There is no GPU 0, since that is the one that a thread gets if it selects
// none.
class SimulatedCuda {
 public:
  struct Counts {
    // Of those that can fail.
    int64_t calls = 0;
    int64_t graph_launches = 0;
    int64_t peer_copies = 0;
    // Of cudaMalloc and cudaFree, which stall a GPU.
    int64_t stalls = 0;
    int64_t pool_trims = 0;
    int64_t pinned_bytes = 0;
    // Uploads that ran before a kernel that was issued earlier, and kernels before a download.
    int64_t early_uploads = 0;
    int64_t late_downloads = 0;
  };

  explicit SimulatedCuda(unsigned seed);
  ~SimulatedCuda();

  static Counts counts();
  // Makes one call fail, counted as in Counts::calls. The GPU stays usable.
  static void fail_call(int64_t number);
  // As a kernel's bad address would: its work is lost, and all later calls on it fail.
  static void break_gpu(int index);
  // As an endless kernel would, until resume(). A call that would wait for it fails the test.
  static void hang_gpu(int index);
  static void resume();

  enum class PeerFault : uint8_t { None, NoAccess, LosesWrites, CorruptsPitchedRows };
  // For copies from one GPU to another, in that direction alone.
  static void set_peer_fault(int from, int to, PeerFault fault);

  static cudaError_t launch(cudaStream_t stream, std::function<void()> kernel);
};

}  // namespace convserve::test
