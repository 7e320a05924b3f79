#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace convserve {

// The threads that are lent to one call of a kernel.
//
// A kernel owns no threads and does not know the thread pool. It says how many work items it has
// and how much work they are, and the team decides how many threads to wake. The caller always
// works too, and takes whatever the others have not begun, so a thread that the system has put
// aside holds up at most the one item that it is in.
class Team {
  struct alignas(64) Range {
    std::atomic<int64_t> left;
    std::atomic<int64_t> end;
    int64_t begin;
  };

 public:
  // Gives one thread its items. It goes up through a range of its own, so that from layer to layer
  // it meets the same pixels, and then takes from the ends of the others' ranges.
  class Cursor {
   public:
    Cursor(std::span<Range> ranges, int thread) : ranges_(ranges), thread_(thread) {}

    // Below the team's size, for finding its part of the scratch memory.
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
    std::span<Range> ranges_;
    int thread_;
    size_t emptied_ = 0;
  };

  // The calling thread alone.
  Team() = default;
  // Of the executor in which the calling thread works.
  explicit Team(int size) : size_(size) {}

  int size() const { return size_; }

  // As many of these threads as pay for being woken, for work that touches about this many
  // elements.
  Team for_work(int64_t elements) const {
    constexpr int64_t kLeastElementsForAThread = 1 << 13;
    return at_most(elements / kLeastElementsForAThread);
  }

  // Calls `function(begin, end)` for parts of [0, count). An item touches about `cost` elements.
  template <class Function>
  void for_ranges(int64_t count, int64_t cost, const Function& function) const {
    const Team team = for_work(count * cost).at_most(count);
    const int64_t share = (count + team.size_ - 1) / team.size_;
    team.on_each([&](int thread) {
      const int64_t begin = share * thread;
      if (begin < count) function(begin, std::min(begin + share, count));
    });
  }

  // Calls `work(cursor)` on each thread. The cursors give out every number below `count` once.
  template <class Work>
  void share_out(int64_t count, const Work& work) const {
    const Team team = at_most(count);
    const int threads = team.size_;
    // Aligned allocations take the allocator's lock, which many narrow executors would fight over.
    std::array<Range, 8> few;
    std::vector<Range> many(threads > std::ssize(few) ? threads : 0);
    const std::span<Range> ranges(many.empty() ? few.data() : many.data(), threads);
    for (int i = 0; i < threads; ++i) {
      Range& range = ranges[i];
      range.begin = ((count * i) + threads - 1) / threads;
      const int64_t end = ((count * (i + 1)) + threads - 1) / threads;
      range.end.store(end, std::memory_order_relaxed);
      range.left.store(end - range.begin, std::memory_order_relaxed);
    }
    team.on_each([&](int thread) {
      Cursor cursor(ranges, thread);
      work(cursor);
    });
  }

 private:
  Team at_most(int64_t threads) const {
    return Team(static_cast<int>(std::clamp<int64_t>(threads, 1, size_)));
  }

  template <class Function>
  void on_each(const Function& function) const {
    size_ == 1 ? function(0) : fork_and_join(std::cref(function));
  }

  void fork_and_join(const std::function<void(int thread)>& function) const;

  int size_ = 1;
};

}  // namespace convserve
