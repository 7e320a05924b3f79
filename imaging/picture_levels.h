#pragma once

#include <optional>
#include <vector>

#include "imaging/encode.h"
#include "imaging/image_config.h"

namespace convserve {

// What a model's result is taken to span where `postprocess` does not say.
struct AssumedRange {
  // The range in which the picture went in, unless the config changes the scale on the way.
  static AssumedRange of(const Preprocess& before, ValueRange input, const Postprocess& after);

  ValueRange range = ValueRange::Unit;
  // A mean was taken from the input, and none is added back.
  bool is_centred = false;
};

// Turns one result's values into a picture's samples, a block of rows at a time.
//
// Values a little outside their range are clamped, since many networks overshoot at edges. A result
// that plainly has another range is refused, as soon as enough of it has been seen.
class PictureLevels {
 public:
  struct Options {
    AssumedRange assumed;
    Encoding encoding = Encoding::Png;
    std::optional<int64_t> bit_depth;
    // Of the file that went in.
    DType file_samples = DType::UInt8;
  };

  // For a result of that many pixels and channels.
  PictureLevels(DType values, int64_t pixels, int64_t channels, const Postprocess& config,
                const Options& options);

  DType dtype() const { return dtype_; }
  int64_t channels() const { return std::ssize(picked_); }

  // From the next [rows, width, channels] of float32 to the picture's channels.
  Tensor convert(const Tensor& values);

 private:
  struct Pick {
    int64_t channel;
    float mean;
    float deviation;
  };

  void choose_scale(DType values, const Postprocess& config, const Options& options);
  template <class T>
  T to_level(float value);
  void require_in_range() const;

  std::vector<Pick> picked_;
  int64_t samples_;
  DType dtype_ = DType::UInt8;
  // The value that becomes the highest level, and the levels for each unit of value.
  float white_ = 1;
  float scale_ = 1;
  // What lies outside these two is no overshoot.
  float least_expected_ = 0;
  float most_expected_ = 1;
  bool is_integer_;
  // Whether the range is only assumed, and a result from 0 to 1 would come out black in it.
  bool may_be_unit_ = false;

  // Of the samples so far.
  int64_t seen_ = 0;
  int64_t nans_ = 0;
  int64_t below_ = 0;
  int64_t above_ = 0;
  double strays_ = 0;
  float least_ = 0;
  float most_ = 0;
  bool has_fractions_ = false;
};

}  // namespace convserve
