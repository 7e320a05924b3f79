#pragma once

#include "imaging/decoder.h"
#include "io/spill_buffer.h"

namespace convserve {

// Takes a volume's rows in the order z, y, x, and gives them in the order x, y, z. The volume waits
// in the spill folder, and is read through once for each slab of the result.
class ReversedVolume {
 public:
  static constexpr int64_t kSlabBytes = 64 << 20;

  // `type` is [depth, height, width, channels], as it comes.
  ReversedVolume(TensorType type, const SpillFolder& spill_folder)
      : type_(std::move(type)), bytes_(spill_folder) {}

  bool is_complete() const { return bytes_.size() == type_.bytes(); }
  void append(const Tensor& rows);
  // [height, depth, channels] at one position of the width, cut to `crop`.
  Tensor plane(int64_t x, const Box& crop);

 private:
  void load_slab(int64_t first);

  TensorType type_;
  SpillBuffer bytes_;
  Tensor slab_;
  Interval planes_held_;
};

// Gives each time's volume with its axes reversed. The metadata, apart from the number of depths,
// stays the file's.
std::unique_ptr<Decoder> with_reversed_axes(std::unique_ptr<Decoder> decoder,
                                            const SpillFolder& spill_folder);

}  // namespace convserve
