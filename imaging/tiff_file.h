#pragma once

#include <memory>

#include "imaging/file_cursor.h"
#include "imaging/metadata.h"

struct tiff;

namespace convserve {

// Shows how a TIFF is stored, and reads the layouts that libvips refuses or gets wrong.
class TiffFile {
 public:
  enum class Samples : uint8_t { Unsigned, Signed, Floating };

  // One size of a pyramid: a page, or a directory under the first page.
  struct Level {
    ImageSize size;
    int page = 0;
    int subdirectory = -1;
    uint64_t offset = 0;
  };

  // Null if the header cannot be read.
  static std::unique_ptr<TiffFile> open(std::shared_ptr<ByteStore> file);
  explicit TiffFile(std::shared_ptr<ByteStore> file) : cursor_(std::move(file)) {}

  // Largest first. This and the next three are known once it is open.
  std::vector<Level> levels;
  // Of the first level.
  ImageMetadata metadata;
  // In a scanner's own format.
  bool is_slide = false;
  // Further pages of full size, such as the channels of an OME-TIFF.
  bool is_stack = false;

  // Sets all that follows. With `keeps_bands`, premultiplied alpha is not undone.
  void choose_level(size_t level, bool keeps_bands);

  // How many a decoder must hold.
  int64_t rows_at_once = 0;
  bool is_tiled = false;
  bool needs_own_reader = false;

  // The rest is only for a file that needs it.
  // The next rows, as bytes, with each pixel's bands side by side.
  Tensor read_block_row();
  // The rows and columns outside which read_block_row() may give anything.
  Box window;
  ImageSize size;
  int bands = 0;
  int sample_bytes = 0;
  Samples samples = Samples::Unsigned;
  int orientation = 1;
  bool is_cmyk = false;

 private:
  void find_levels();
  void require_readable() const;
  bool defeats_libvips(bool keeps_bands) const;
  bool is_sparse() const;
  void read_sample_format();
  void read_block(uint32_t number, int64_t rows, Tensor& block);

  FileCursor cursor_;
  std::shared_ptr<tiff> handle_;
  bool has_planes_ = false;
  int64_t next_row_ = 0;
};

}  // namespace convserve
