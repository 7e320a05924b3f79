#pragma once

#include <map>
#include <string>

#include "imaging/encode.h"
#include "io/byte_buffer.h"

namespace convserve::gdal {

// A file whose bytes leave as they are written. libtiff reads its directories back, so those are
// remembered, and any other byte reads as 0.
class ResultBytes : public ByteBuffer {
 public:
  explicit ResultBytes(const FileWriter& write) : write_(write) {}

  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<std::byte> to) override;
  void write(int64_t offset, std::span<const std::byte> from) override;

  // While this is false, only changes to what is already remembered are.
  bool remembers = true;

 private:
  // Calls `function(remembered, place in the range)` for each remembered part of the range.
  template <class Function>
  void for_each_part(Interval range, const Function& function);

  const FileWriter& write_;
  int64_t size_ = 0;
  // By offset. They do not overlap.
  std::map<int64_t, std::vector<std::byte>> remembered_;
};

}  // namespace convserve::gdal
