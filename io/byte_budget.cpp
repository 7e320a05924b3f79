#include "io/byte_budget.h"

#include "base/error.h"
#include "base/text.h"

namespace convserve {

void Claim::grow(Use use, int64_t bytes, int64_t headroom) {
  if (try_to_grow(use, bytes, headroom)) return;
  const ByteBudget& budget = *budget_;
  if (!could_grow(bytes)) {
    fail(Code::ResourceExhausted, "it needs at least {} of {}, but the limit is {}; raise {}",
         format_bytes(bytes_ + bytes), budget.what_, format_bytes(budget.limit_), budget.flag_);
  }
  fail(Code::Unavailable, "requests already hold {} of {}; try again, or raise {}",
       format_bytes(budget.used_), budget.what_, budget.flag_);
}

bool Claim::try_to_grow(Use use, int64_t bytes, int64_t headroom) {
  ByteBudget& budget = *budget_;
  int64_t used = budget.used_;
  do {
    const int64_t room = budget.limit_ - used - (used > bytes_ ? headroom : 0);
    if (bytes > 0 && bytes > room) return false;
  } while (!budget.used_.compare_exchange_weak(used, used + bytes));
  record(use, bytes);
  return true;
}

void Claim::overdraw(Use use, int64_t bytes) {
  budget_->used_ += bytes;
  record(use, bytes);
}

void Claim::release_all() {
  for (size_t use = 0; use < kUseCount && bytes_ != 0; ++use) release(static_cast<Use>(use));
}

void Claim::record(Use use, int64_t bytes) {
  bytes_ += bytes;
  by_use_[std::to_underlying(use)] += bytes;
  budget_->by_use_[std::to_underlying(use)] += bytes;
}

}  // namespace convserve
