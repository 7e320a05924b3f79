#include "imaging/bitmap_decoder.h"

#include <algorithm>
#include <cstring>

#include "imaging/gdal/module.h"

namespace convserve {

namespace {

enum : uint8_t { kRle8 = 1, kRle4 = 2, kBitFields = 3, kAlphaBitFields = 6 };

// As it lies after the signature, in every version but OS/2's first.
struct [[gnu::packed]] BitmapHeader {
  uint32_t file_bytes;
  uint32_t reserved;
  uint32_t pixels_at;
  uint32_t header_bytes;
  int32_t width;
  // Negative if the top row comes first.
  int32_t height;
  uint16_t planes;
  uint16_t bits;
  uint32_t compression;
  uint32_t unused[5];
  // Red, green, blue and alpha.
  uint32_t masks[4];

  ImageSize size() const { return {std::abs(int64_t{height}), width}; }
};

class BitFieldDecoder : public Decoder {
 public:
  BitFieldDecoder(std::shared_ptr<ByteBuffer> file, const BitmapHeader& stored)
      : file_(std::move(file)), stored_(stored) {
    constexpr uint32_t kHeaderWithAlpha = 56;
    const bool has_alpha = stored.masks[3] != 0 && (stored.header_bytes >= kHeaderWithAlpha ||
                                                    stored.compression == kAlphaBitFields);
    header.size = stored.size();
    header.format = {.channels = has_alpha ? 4 : 3,
                     .colour = ColourModel::Rgb,
                     .alpha = has_alpha ? Alpha::Straight : Alpha::None};
    if ((stored.bits != 16 && stored.bits != 32) || stored.width <= 0 || stored.height == 0)
      reject_damaged("the BMP's header is not valid");
    if (file_->size() - stored.pixels_at < checked_multiply(row_bytes(), header.size.height))
      reject_damaged("the BMP ends before its last row");
  }

  DecodedRows read(const Box& crop) override {
    const int64_t width = stored_.bits / 8;
    Tensor pixels({DType::UInt8, {crop[0].size(), crop[1].size(), header.format.channels}});
    uint8_t* to = pixels.elements<uint8_t>().data();
    std::vector<std::byte> row(crop[1].size() * width);
    for (int64_t y = crop[0].begin; y < crop[0].end; ++y) {
      const int64_t place = stored_.height < 0 ? y : header.size.height - 1 - y;
      file_->read(stored_.pixels_at + (place * row_bytes()) + (crop[1].begin * width), row);
      for (size_t at = 0; at < row.size(); at += width) {
        uint32_t pixel = 0;
        std::memcpy(&pixel, &row[at], width);
        for (int64_t channel = 0; channel < header.format.channels; ++channel) {
          const uint64_t mask = stored_.masks[channel];
          *to++ = mask == 0 ? 0 : (pixel & mask) * UINT8_MAX / mask;
        }
      }
    }
    return {pixels};
  }

 private:
  int64_t row_bytes() const { return ceil_divide(header.size.width * stored_.bits, 32) * 4; }

  std::shared_ptr<ByteBuffer> file_;
  BitmapHeader stored_;
};

}  // namespace

std::unique_ptr<Decoder> open_bitmap(const ImageFile& file, const DecodeOptions& options) {
  constexpr int64_t kSignature = 2;
  constexpr uint32_t kOldestHeader = 12;
  require_level({}, options.level);
  expect_to_read_again(*file.bytes);
  BitmapHeader stored{};
  const auto length = std::min<size_t>(sizeof stored, file.bytes->size() - kSignature);
  file.bytes->read(kSignature, std::as_writable_bytes(std::span(&stored, 1)).first(length));
  const uint32_t compression = stored.header_bytes == kOldestHeader ? 0 : stored.compression;
  if (compression == kBitFields || compression == kAlphaBitFields)
    return std::make_unique<BitFieldDecoder>(file.bytes, stored);
  // GDAL does that as it opens the file.
  if (compression == kRle8 || compression == kRle4)
    options.limit.require(stored.size(), 1, "a run-length encoded BMP is decoded whole");
  return gdal::module().open(file, "BMP", options);
}

}  // namespace convserve
