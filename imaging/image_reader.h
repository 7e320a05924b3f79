#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "io/spill_folder.h"

namespace convserve {

// Rows of an upright image, with its file's channels and values.
struct Raster {
  // [rows, width, channels], of uint8, uint16 or float32. A hole holds zeros.
  Tensor pixels;
  ColourModel colour = ColourModel::Multichannel;
  double white = 255;
  // [rows, width, 1] of uint8, which is 0 in a hole. Without it, these rows have no hole.
  std::optional<Tensor> valid;
  // [rows, width, 1] of uint8 or uint16, over the type's whole range: the file's alpha, unless the
  // model reads that as data.
  std::optional<Tensor> opacity;

  int64_t channels() const { return pixels.shape()[2]; }
};

// Reads an image of any supported format from the top down. It turns the image upright, takes off
// alpha that the model does not read, and empties the holes. It waits for bytes that have not
// arrived, and one thread uses it at a time.
class ImageReader {
 public:
  // Reads only the header, and refuses from it an image that passes the limit.
  ImageReader(std::shared_ptr<ByteBuffer> file, DecodeOptions options,
              const SpillFolder& spill_folder);

  ImageSize size() const { return {crop_[0].size(), crop_[1].size()}; }
  // Of the whole upright image, at the chosen level.
  const ImageMetadata& metadata() const { return metadata_; }
  Holes holes() const;
  int64_t planes() const { return metadata_.stack.planes(); }
  // What a person should know of how it is read, such as its level.
  const std::vector<std::string>& remarks() const { return remarks_; }

  // About the most that its decoder holds, and the size of one of the rows that read() gives.
  int64_t working_bytes() const;
  int64_t row_bytes() const { return size().width * pixel_bytes(); }

  // Before any row is read: makes these rows and columns the image.
  void restrict_to(const Box& crop);
  // The next rows. Asking for none gives the image's format.
  Raster read(int64_t rows);
  // For a stack: the next rows are then the first of that plane.
  void go_to_plane(int64_t plane);

 private:
  const ImageHeader& header() const { return decoder_->header; }
  int64_t pixel_bytes() const { return header().format.channels * size_of(header().format.dtype); }
  int64_t rows_held() const;
  bool takes_off_alpha() const;
  void require_within_limit() const;
  void describe_level();
  void describe_stack();
  DecodedRows read_upright(const Box& crop);

  DecodeOptions options_;
  std::unique_ptr<Decoder> decoder_;
  ImageMetadata metadata_;
  std::vector<std::string> remarks_;
  // The whole image as it is stored, if it must be turned.
  std::optional<DecodedRows> unturned_;
  Box crop_;
  int64_t next_row_ = 0;
};

}  // namespace convserve
