#include "backends/team.h"

#include <oneapi/tbb/parallel_for.h>

#ifdef CONVSERVE_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace convserve {
namespace {

// Tells ThreadSanitizer that what comes before each release() also comes before a later acquire().
struct Ordering {
#ifdef CONVSERVE_TSAN
  void release() { __tsan_release(this); }
  void acquire() { __tsan_acquire(this); }
#else
  void release() {}
  void acquire() {}
#endif
};

}  // namespace

// The static partitioner offers each number to the same thread every time, and the caller takes
// back those that no one has come for.
void Team::fork_and_join(const std::function<void(int thread)>& function) const {
  Ordering fork;
  Ordering join;
  fork.release();
  tbb::parallel_for(
      0, size_,
      [&](int thread) {
        fork.acquire();
        function(thread);
        join.release();
      },
      tbb::static_partitioner());
  join.acquire();
}

}  // namespace convserve
