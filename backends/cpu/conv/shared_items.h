#pragma once

#include <omp.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

namespace convserve::cpu {

// Shares out the numbers below some count. Each thread goes up through a range of its own, so that
// from layer to layer it meets the same pixels, and then takes from the ends of the others' ranges,
// so that a thread that the host has put aside holds up little.
class SharedItems {
  struct alignas(64) Range {
    std::atomic<int64_t> left;
    std::atomic<int64_t> end;
    int64_t begin;
  };

 public:
  class Cursor {
   public:
    Cursor(std::vector<Range>& ranges, int thread) : ranges_(ranges), thread_(thread) {}

    int thread() const { return thread_; }

    std::optional<int64_t> next() {
      for (; emptied_ < ranges_.size(); ++emptied_) {
        Range& range = ranges_[(thread_ + emptied_) % ranges_.size()];
        if (range.left.fetch_sub(1, std::memory_order_relaxed) <= 0) continue;
        return emptied_ == 0 ? range.begin++
                             : range.end.fetch_sub(1, std::memory_order_relaxed) - 1;
      }
      return std::nullopt;
    }

   private:
    std::vector<Range>& ranges_;
    int thread_;
    size_t emptied_ = 0;
  };

  explicit SharedItems(int threads) : ranges_(threads) {}

  // Calls `work(cursor)` on each thread.
  template <class Work>
  void run(int64_t count, const Work& work) {
    const auto threads = static_cast<int>(ranges_.size());
    for (int i = 0; i < threads; ++i) {
      Range& range = ranges_[i];
      range.begin = ((count * i) + threads - 1) / threads;
      range.end = ((count * (i + 1)) + threads - 1) / threads;
      range.left = range.end - range.begin;
    }
#pragma omp parallel num_threads(threads) if (count > 1)
    {
      Cursor cursor(ranges_, omp_get_thread_num());
      work(cursor);
    }
  }

 private:
  std::vector<Range> ranges_;
};

}  // namespace convserve::cpu
