#pragma once

#include <cstdint>
#include <memory>

#include "imaging/file_cursor.h"
#include "imaging/image_config.h"

struct tiff;

namespace convserve {

// Shows how a TIFF is stored, and reads the one common layout that libvips does not: tiles, with a
// plane for each band.
class TiffFile {
 public:
  enum class Samples : uint8_t { Unsigned, Signed, Floating };

  // Null if the header cannot be read.
  static std::unique_ptr<TiffFile> open(std::shared_ptr<ByteStore> file);
  explicit TiffFile(std::shared_ptr<ByteStore> file) : cursor_(std::move(file)) {}

  // For tiled planes: the next rows, as bytes, with each pixel's bands side by side.
  Tensor read_tile_row();

  // How many a decoder must hold.
  int64_t rows_at_once = 0;
  bool is_tiled = false;
  bool has_tiled_planes = false;

  // The rest is set only for tiled planes.
  ImageSize size;
  int bands = 0;
  int sample_bytes = 0;
  Samples samples = Samples::Unsigned;
  int orientation = 1;
  bool is_cmyk = false;

 private:
  void read_plane_format();

  FileCursor cursor_;
  std::shared_ptr<tiff> handle_;
  int64_t next_row_ = 0;
};

}  // namespace convserve
