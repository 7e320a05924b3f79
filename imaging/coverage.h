#pragma once

#include <functional>
#include <mutex>

#include "imaging/image_reader.h"
#include "io/spool.h"

namespace convserve {

// An image's holes and its opacity, which the model does not see, kept for its results. One thread
// adds rows as they are decoded, and others wait for the rows that they need.
class Coverage {
 public:
  // `crop` is the rows and columns of the image that will be added. `opacity` is the type of that
  // channel, if it is to be kept.
  Coverage(Box crop, bool keeps_holes, std::optional<DType> opacity,
           const SpillFolder& spill_folder);

  bool has_opacity() const { return opacity_ != nullptr; }

  void add(const Raster& rows);
  // `hurry` is called with a row of the crop before it is waited for, in case the decoder is itself
  // waiting.
  void set_hurry(std::function<void(int64_t row)> hurry);
  void abort(const Error& error);

  // For each column of the crop, whether any of these rows of it has data.
  std::vector<bool> columns_with_data(Interval rows);

  // These two take a result's rows from `first_row` on, whose positions `mapping` takes to the
  // image's. This one sets to `value` the pixels whose centres lie in a hole, and says if any did.
  bool mark_holes(Tensor& pixels, int64_t first_row, const ImageMapping& mapping, double value);
  // Sets the last channel, by linear interpolation.
  void fill_alpha(Tensor& pixels, int64_t first_row, const ImageMapping& mapping);

 private:
  int64_t row_bytes_of_holes() const { return ceil_divide(crop_[1].size(), 8); }
  void read_row(Spool& rows, int64_t number, Tensor& row);
  // From 0 to 1.
  std::vector<float> opacity_row(int64_t number);

  Box crop_;
  // One bit for each pixel. Either may be null.
  std::unique_ptr<Spool> holes_;
  std::unique_ptr<Spool> opacity_;
  DType opacity_dtype_;
  int64_t rows_added_ = 0;
  std::mutex mutex_;
  std::function<void(int64_t)> hurry_;
};

}  // namespace convserve
