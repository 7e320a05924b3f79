#pragma once

#include <algorithm>
#include <functional>

#include "graph/tensor.h"

namespace convserve {

// Fills spans of any length from blocks of rows.
class RowQueue {
 public:
  explicit RowQueue(const std::function<Tensor()>& next_rows) : next_rows_(next_rows) {}

  void fill(std::span<std::byte> to) {
    while (!to.empty()) {
      if (rest_.empty()) {
        block_ = next_rows_();
        rest_ = std::as_bytes(std::span(block_.bytes()));
      }
      const size_t length = std::min(to.size(), rest_.size());
      std::ranges::copy(rest_.first(length), to.begin());
      rest_ = rest_.subspan(length);
      to = to.subspan(length);
    }
  }

 private:
  const std::function<Tensor()>& next_rows_;
  Tensor block_;
  std::span<const std::byte> rest_;
};

}  // namespace convserve
