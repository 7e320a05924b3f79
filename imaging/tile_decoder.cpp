#include "imaging/tile_decoder.h"

#include <tiff.h>

#include <algorithm>
#include <cmath>

#include "graph/copy.h"
#include "imaging/jpeg2000_header.h"
#include "imaging/jpeg_check.h"
#include "imaging/photograph_decoder.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

enum : uint16_t { kJpeg2000Ycbcr = 33003, kJpeg2000Lossy = 33004, kJpeg2000Rgb = 33005 };

bool is_jpeg2000(int compression) {
  return std::ranges::contains(
      Index{kJpeg2000Ycbcr, kJpeg2000Lossy, kJpeg2000Rgb, COMPRESSION_JP2000}, compression);
}

bool has_mistagged_jpeg(TiffFile& file, const TiffDirectory& directory) {
  if (directory.compression != COMPRESSION_JPEG || directory.photometric != PHOTOMETRIC_RGB ||
      directory.has_planes || directory.channels != 3)
    return false;
  const int64_t blocks = ceil_divide(directory.size.height, directory.block.height) *
                         ceil_divide(directory.size.width, directory.block.width);
  for (int64_t number = 0; number < blocks; ++number) {
    const std::string block = file.read_block(directory, number);
    if (!block.empty()) return jpeg_holds_ycbcr(bytes_of(block));
  }
  return false;
}

bool decodes_to_ycbcr(const Jpeg2000Header& tile, const TiffDirectory& directory,
                      const TiffFile::Summary& file) {
  // The loader converts these two itself.
  if (tile.has_boxes || tile.has_subsampled_chroma) return false;
  // libvips, which does not sign its files, writes YCbCr and then uses the transform as well.
  if (tile.has_colour_transform)
    return directory.compression == kJpeg2000Lossy && !file.names_its_writer;
  return directory.photometric == PHOTOMETRIC_YCBCR || directory.compression == kJpeg2000Ycbcr;
}

// As JPEG and JPEG 2000 define it.
void ycbcr_to_rgb(Tensor& pixels, double white) {
  const auto middle = static_cast<float>((white + 1) / 2);
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> samples = pixels.elements<T>();
    for (size_t i = 0; i < samples.size(); i += 3) {
      const float luma = samples[i];
      const float blue = samples[i + 1] - middle;
      const float red = samples[i + 2] - middle;
      samples[i] = to_sample<T>(luma + (1.402F * red));
      samples[i + 1] = to_sample<T>(luma - (0.344136F * blue) - (0.714136F * red));
      samples[i + 2] = to_sample<T>(luma + (1.772F * blue));
    }
  });
}

PixelFormat format_of(const TiffDirectory& directory) {
  const int photometric = directory.photometric;
  const bool is_colour = photometric == PHOTOMETRIC_RGB || photometric == PHOTOMETRIC_YCBCR;
  const bool is_signed = directory.sample_format == SAMPLEFORMAT_INT;
  if ((!is_colour && photometric != PHOTOMETRIC_MINISBLACK) || directory.bits > 16 ||
      (photometric == PHOTOMETRIC_YCBCR && directory.has_planes)) {
    reject("JPEG 2000 tiles of {} bits and photometric type {} are not supported", directory.bits,
           photometric);
  }
  const int64_t colours = directory.channels - (directory.alpha == Alpha::None ? 0 : 1);
  PixelFormat format{.dtype = directory.bits > 8 ? DType::UInt16 : DType::UInt8,
                     .channels = directory.channels,
                     .alpha = directory.alpha,
                     .white = std::ldexp(1, directory.bits - (is_signed ? 1 : 0)) - 1};
  if (is_signed) format.dtype = DType::Float32;
  if (colours == 1) format.colour = ColourModel::Grey;
  if (colours == 3 && is_colour) format.colour = ColourModel::Rgb;
  return format;
}

class TileDecoder : public Decoder {
 public:
  TileDecoder(std::shared_ptr<TiffFile> file, const TiffDirectory& directory)
      : file_(std::move(file)), directory_(directory) {
    header.size = directory.size;
    header.format = format_of(directory);
    header.alpha_marks_holes = true;
  }

  DecodedRows read(const Box& crop) override {
    const PixelFormat& format = header.format;
    Tensor pixels({format.dtype, {crop[0].size(), crop[1].size(), format.channels}});
    const int64_t row_bytes = pixels.type().bytes() / crop[0].size();
    for (int64_t y = crop[0].begin; y < crop[0].end; ++y) {
      if (y >= held_rows_.end) hold(y / directory_.block.height, crop[1]);
      std::copy_n(held_.data() + ((y - held_rows_.begin) * row_bytes), row_bytes,
                  pixels.data() + ((y - crop[0].begin) * row_bytes));
    }
    return {pixels};
  }

 private:
  int64_t channels_per_block() const { return directory_.has_planes ? 1 : directory_.channels; }

  void hold(int64_t block_row, Interval columns) {
    const auto [height, width] = directory_.block;
    held_rows_ = Interval{block_row * height, (block_row + 1) * height}.clipped(header.size.height);
    held_ = Tensor();
    held_ = Tensor({header.format.dtype, {held_rows_.size(), columns.size(), directory_.channels}});
    std::fill_n(held_.data(), held_.type().bytes(), std::byte{});
    const int64_t down = ceil_divide(header.size.height, height);
    const int64_t across = ceil_divide(header.size.width, width);
    const Box blocks = {{0, directory_.channels / channels_per_block()},
                        {columns.begin / width, ceil_divide(columns.end, width)}};
    for_each_index(blocks, [&](const Index& at) {
      const int64_t number = (((at[0] * down) + block_row) * across) + at[1];
      const std::string block = file_->read_block(directory_, number);
      if (block.empty()) return;
      const int64_t left = at[1] * width;
      const Interval shown = overlap(columns, {left, left + width});
      const Tensor pixels = with_context(text("tile {}", number), [&] {
        return decode(block, {{0, held_rows_.size()}, {shown.begin - left, shown.end - left}});
      });
      View part = View::row_major(held_.type());
      const int64_t offset = part.offset_of({0, shown.begin - columns.begin, at[0]});
      part.region = whole_box(pixels.shape());
      copy_elements(View::row_major(pixels.type()), pixels.data(), part,
                    held_.data() + (offset * size_of(held_.dtype())));
    });
  }

  Tensor decode(const std::string& block, const Box& crop) const {
    const std::shared_ptr<ByteBuffer> bytes = bytes_of(block);
    const bool is_jpeg = directory_.compression == COMPRESSION_JPEG;
    const std::unique_ptr<Decoder> tile = open_photograph(bytes, is_jpeg ? kJpeg : kJpeg2000);
    const auto [height, width] = tile->header.size;
    const PixelFormat& format = tile->header.format;
    if (height < crop[0].end || width < crop[1].end || height > directory_.block.height ||
        width > directory_.block.width || format.channels != channels_per_block() ||
        format.dtype != header.format.dtype) {
      reject_damaged("its size or its samples are not what the TIFF declares");
    }
    Tensor pixels = tile->read(crop).pixels;
    if (!is_jpeg && format.channels == 3 && header.format.colour == ColourModel::Rgb &&
        decodes_to_ycbcr(Jpeg2000Header::read(*bytes), directory_, file_->summary())) {
      ycbcr_to_rgb(pixels, header.format.white);
    }
    return pixels;
  }

  std::shared_ptr<TiffFile> file_;
  TiffDirectory directory_;
  // One row of blocks.
  Tensor held_;
  Interval held_rows_;
};

}  // namespace

std::unique_ptr<Decoder> open_foreign_tiles(const std::shared_ptr<TiffFile>& file,
                                            const TiffDirectory& directory) {
  const bool has_jpeg2000 = is_jpeg2000(directory.compression);
  if (!has_jpeg2000 && !has_mistagged_jpeg(*file, directory)) return nullptr;
  if (file->summary().has_gdal_tags) {
    reject("GDAL cannot read a GeoTIFF whose tiles are {}",
           has_jpeg2000 ? "JPEG 2000" : "YCbCr under an RGB tag");
  }
  return std::make_unique<TileDecoder>(file, directory);
}

}  // namespace convserve
