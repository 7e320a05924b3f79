#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

namespace convserve {

// What claimed bytes are for.
enum class Use : uint8_t {
  // Requests, as the transport holds them.
  Messages,
  // The pages of pipes.
  Streams,
  Decoders,
  // Decoded images, and the copies that join a batch.
  Inputs,
  Results,
  Encoders,
  // As the transport holds them until the client has read them.
  Replies,
  // For a GPU's transfers.
  Pinned,
  // On disk, and so in a budget of its own.
  Spill,
};
constexpr size_t kUseCount = 9;

// A limit that all requests share, and the ledger of what they hold under it. Whoever is about to
// allocate for a request grows a Claim first. Any thread may use it.
class ByteBudget {
 public:
  // For messages: `what` is as in "spill files", and `flag` is the setting that raises the limit.
  ByteBudget(int64_t limit, std::string what, std::string flag)
      : limit_(limit), what_(std::move(what)), flag_(std::move(flag)) {}

  int64_t limit() const { return limit_; }
  // What new work leaves free, so that the work that was accepted can finish.
  int64_t headroom() const { return limit_ / 4; }
  int64_t used() const { return used_; }
  int64_t used(Use use) const { return by_use_[std::to_underlying(use)]; }

 private:
  friend class Claim;

  const int64_t limit_;
  const std::string what_;
  const std::string flag_;
  std::atomic<int64_t> used_ = 0;
  std::array<std::atomic<int64_t>, kUseCount> by_use_{};
};

// One holder's part of a budget, given back when it goes.
class Claim {
 public:
  explicit Claim(std::shared_ptr<ByteBudget> budget) : budget_(std::move(budget)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { release_all(); }

  // Throws ResourceExhausted if this claim alone would pass the limit, and Unavailable if others
  // are in the way, or would be left with less than `headroom` to grow into.
  void grow(Use use, int64_t bytes, int64_t headroom = 0);
  // The same, but false in place of an error.
  bool try_to_grow(Use use, int64_t bytes, int64_t headroom = 0);
  // Whether it could if there were no others.
  bool could_grow(int64_t bytes) const { return bytes <= budget_->limit_ - bytes_; }
  // For memory that can no longer be refused. It may pass the limit, and then holds up new work.
  void overdraw(Use use, int64_t bytes);

  void shrink(Use use, int64_t bytes) { overdraw(use, -bytes); }
  void release(Use use) { shrink(use, bytes(use)); }
  void release_all();

  int64_t bytes() const { return bytes_; }
  int64_t bytes(Use use) const { return by_use_[std::to_underlying(use)]; }

 private:
  void record(Use use, int64_t bytes);

  std::shared_ptr<ByteBudget> budget_;
  std::atomic<int64_t> bytes_ = 0;
  std::array<std::atomic<int64_t>, kUseCount> by_use_{};
};

}  // namespace convserve
