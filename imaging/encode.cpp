#include <algorithm>

#include "graph/error.h"
#include "graph/text.h"
#include "imaging/codec.h"
#include "imaging/libvips.h"

namespace convserve {
namespace {

using vips::VImage;

// Gathers the encoder's small writes into chunks.
class FileTarget : public HeldFailure {
 public:
  explicit FileTarget(const FileWriter& write) : write_(write) {}

  // This must outlive it.
  vips::VTarget target() {
    VipsTargetCustom* custom = vips_target_custom_new();
    const auto write =
        +[](VipsTargetCustom*, const char* from, gint64 count, FileTarget* file) -> gint64 {
      return file->guard([&] { return file->append({from, static_cast<size_t>(count)}); });
    };
    const auto seek =
        +[](VipsTargetCustom*, gint64 offset, int whence, FileTarget* file) -> gint64 {
      return file->position_ = seek_to(offset, whence, file->position_, file->size_);
    };
    g_signal_connect(custom, "write", G_CALLBACK(write), this);
    g_signal_connect(custom, "seek", G_CALLBACK(seek), this);
    return vips::VTarget(VIPS_TARGET(custom));
  }

  void flush() {
    if (!pending_.empty()) write_(pending_start_, pending_);
    pending_.clear();
  }

 private:
  int64_t append(std::string_view bytes) {
    constexpr size_t kChunkBytes = 1 << 18;
    if (pending_.size() >= kChunkBytes || position_ != pending_start_ + std::ssize(pending_))
      flush();
    if (pending_.empty()) pending_start_ = position_;
    pending_ += bytes;
    position_ += std::ssize(bytes);
    size_ = std::max(size_, position_);
    return std::ssize(bytes);
  }

  const FileWriter& write_;
  std::string pending_;
  int64_t pending_start_ = 0;
  int64_t position_ = 0;
  int64_t size_ = 0;
};

VImage as_library_image(const TensorType& pixels, RowFeed& feed) {
  const Shape& shape = pixels.shape;
  const bool is_deep = pixels.dtype == DType::UInt16;
  VipsBandFormat format = is_deep ? VIPS_FORMAT_USHORT : VIPS_FORMAT_UCHAR;
  VipsInterpretation space = is_deep ? VIPS_INTERPRETATION_RGB16 : VIPS_INTERPRETATION_sRGB;
  if (shape[2] <= 2) space = is_deep ? VIPS_INTERPRETATION_GREY16 : VIPS_INTERPRETATION_B_W;
  if (pixels.dtype == DType::Float32) format = VIPS_FORMAT_FLOAT;
  if (shape[2] > 4) space = VIPS_INTERPRETATION_MULTIBAND;
  return feed.image({shape[0], shape[1]}, shape[2], format, space);
}

// A large image is tiled, so that viewers can open part of it, and compressed for speed.
void set_tiff_options(vips::VOption& options, int64_t bytes) {
  constexpr int64_t kLargestInStrips = int64_t{64} << 20;
  // Noise grows a little when it is compressed, and plain TIFF's offsets end at 4 GiB.
  constexpr int64_t kLargestPlainTiff = int64_t{2} << 30;
  constexpr int kTileSide = 256;
  options.set("compression", VIPS_FOREIGN_TIFF_COMPRESSION_DEFLATE);
  if (bytes <= kLargestInStrips) return;
  options.set("tile", true)
      ->set("tile_width", kTileSide)
      ->set("tile_height", kTileSide)
      ->set("level", 1)
      ->set("bigtiff", bytes > kLargestPlainTiff);
}

}  // namespace

Encoding parse_encoding(std::string_view name) {
  if (name == "png") return Encoding::Png;
  if (name == "jpeg") return Encoding::Jpeg;
  if (name == "tiff") return Encoding::Tiff;
  reject("the encoding must be png, jpeg or tiff, not {}", in_quotes(name));
}

void require_encodable(const ImageFormat& format) {
  const Shape& shape = format.pixels.shape;
  const Encoding encoding = format.encoding;
  const int64_t longest = encoding == Encoding::Jpeg ? 65500 : VIPS_MAX_COORD;
  if (element_count(shape) == 0 || std::max(shape[0], shape[1]) > longest || shape[2] > 65535) {
    reject("this encoding cannot hold {}x{} pixels of {} bands", shape[1], shape[0], shape[2]);
  }
  if (encoding == Encoding::Jpeg && shape[2] != 1 && shape[2] != 3) {
    reject("JPEG holds 1 or 3 bands, not {}; use png or tiff, or ask for argmax", shape[2]);
  }
  if (encoding == Encoding::Png && shape[2] > 4) {
    reject("PNG holds at most 4 bands, not {}; use tiff, or ask for argmax", shape[2]);
  }
  if (encoding != Encoding::Tiff && format.pixels.dtype == DType::Float32) {
    reject("RAW values can be written only as tiff");
  }
}

void encode_image(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                  const FileWriter& write) {
  require_encodable(format);
  start_libvips();
  RowFeed feed(next_rows);
  FileTarget file(write);
  std::string cause;
  try {
    const VImage image = as_library_image(format.pixels, feed);
    vips::VOption* options = VImage::option()->set("keep", VIPS_FOREIGN_KEEP_NONE);
    switch (format.encoding) {
      case Encoding::Png:
        image.pngsave_target(file.target(), options->set("compression", 3));
        break;
      case Encoding::Jpeg:
        image.jpegsave_target(file.target(), options->set("Q", format.quality));
        break;
      case Encoding::Tiff:
        set_tiff_options(*options, format.pixels.bytes());
        image.tiffsave_target(file.target(), options);
        break;
    }
  } catch (const vips::VError&) {
    cause = "encoding failed (" + take_library_error() + ")";
  }
  feed.rethrow();
  file.rethrow();
  if (!cause.empty()) throw Error(Code::Internal, cause);
  file.flush();
}

}  // namespace convserve
