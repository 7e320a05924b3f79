#pragma once

#include <functional>
#include <mutex>

#include "imaging/image_input.h"
#include "runtime/spool.h"

namespace convserve {

// Which of an image's pixels hold no data, one bit each. One thread adds rows as they are decoded,
// and others mark results with them.
class NoDataMask {
 public:
  // `window` is the rows and columns of the image that will be added.
  NoDataMask(Box window, const SpillFolder& spill_folder);

  // [rows, width, bands]. A pixel has no data if every band holds `value`.
  void add(const Tensor& pixels, double value);
  // `hurry` is called with a row of the window before it is waited for, in case the decoder is
  // itself waiting.
  void set_hurry(std::function<void(int64_t row)> hurry);
  void abort(const Error& error) { bits_.abort(error); }

  // Sets to `value` the pixels of a result, from `first_row` on, whose centres have no data.
  void mark(Tensor& pixels, int64_t first_row, const ImageMapping& mapping, double value);

 private:
  std::vector<uint8_t> row(int64_t number);

  Box window_;
  int64_t row_bytes_;
  Spool bits_;
  int64_t rows_added_ = 0;
  std::mutex mutex_;
  std::function<void(int64_t)> hurry_;
};

bool holds_value(const Tensor& pixels, double value);

// NaN, or a value near the largest float, would spread to every result that reads it. Such a
// `value` is replaced by 0.
void defuse_no_data(Tensor& pixels, double value);

}  // namespace convserve
