#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace convserve {

// A limit that all requests share. Any thread may use it.
class ByteBudget {
 public:
  // For messages: `what` is as in "spill files", and `flag` is the setting that raises the limit.
  ByteBudget(int64_t limit, std::string what, std::string flag)
      : limit_(limit), what_(std::move(what)), flag_(std::move(flag)) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  friend class Claim;

  const int64_t limit_;
  const std::string what_;
  const std::string flag_;
  std::atomic<int64_t> used_ = 0;
};

// One holder's part of a budget, given back when it goes.
class Claim {
 public:
  explicit Claim(std::shared_ptr<ByteBudget> budget) : budget_(std::move(budget)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { shrink(bytes_); }

  // Throws ResourceExhausted if this claim alone would pass the limit, and Unavailable if others
  // are in the way, or would be left with less than `headroom` to grow into.
  void grow(int64_t bytes, int64_t headroom = 0);
  void shrink(int64_t bytes);
  void grow_to(int64_t bytes) { grow(std::max<int64_t>(bytes - bytes_, 0)); }
  int64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<ByteBudget> budget_;
  std::atomic<int64_t> bytes_ = 0;
};

}  // namespace convserve
