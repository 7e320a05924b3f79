#include "io/byte_budget.h"

#include "base/error.h"
#include "base/text.h"

namespace convserve {

void Claim::grow(int64_t bytes, int64_t headroom) {
  ByteBudget& budget = *budget_;
  if (bytes > budget.limit_ - bytes_) {
    fail(Code::ResourceExhausted, "it needs at least {} of {}, but the limit is {}; raise {}",
         format_bytes(bytes_ + bytes), budget.what_, format_bytes(budget.limit_), budget.flag_);
  }
  int64_t used = budget.used_;
  do {
    const int64_t room = budget.limit_ - used - (used > bytes_ ? headroom : 0);
    if (bytes > 0 && bytes > room) {
      fail(Code::Unavailable, "requests already hold {} of {}; try again, or raise {}",
           format_bytes(used), budget.what_, budget.flag_);
    }
  } while (!budget.used_.compare_exchange_weak(used, used + bytes));
  bytes_ += bytes;
}

void Claim::shrink(int64_t bytes) {
  bytes_ -= bytes;
  budget_->used_ -= bytes;
}

}  // namespace convserve
