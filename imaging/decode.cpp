#include <algorithm>
#include <array>
#include <cstring>

#include "graph/error.h"
#include "graph/text.h"
#include "imaging/codec.h"
#include "imaging/framing.h"
#include "imaging/jpeg_check.h"
#include "imaging/libvips.h"
#include "imaging/slide.h"
#include "imaging/tiff_file.h"

namespace convserve {
namespace {

using vips::VImage;

// libvips caches all that one call asks for.
constexpr int64_t kRowsPerCall = 16;

[[noreturn]] void reject_damaged(const std::string& cause) {
  reject("the image is damaged or cut short ({})", cause);
}

enum class Format : uint8_t { Jpeg, Png, Webp, Tiff };

std::string start_of(ByteStore& file) {
  std::string start(std::min<int64_t>(file.size(), 12), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

Format format_of(ByteStore& file) {
  const std::string start = start_of(file);
  if (start.starts_with("\xff\xd8")) return Format::Jpeg;
  if (start.starts_with("\x89PNG")) return Format::Png;
  if (start.starts_with("RIFF") && start.size() == 12 && start.ends_with("WEBP"))
    return Format::Webp;
  if (is_tiff(file)) return Format::Tiff;
  reject("these {} bytes are not a JPEG, PNG, WebP or TIFF file", file.size());
}

vips::VSource source_for(FileCursor& cursor) {
  VipsSourceCustom* source = vips_source_custom_new();
  const auto read = +[](VipsSourceCustom*, void* to, gint64 count, FileCursor* file) -> gint64 {
    return file->read(to, count);
  };
  const auto seek = +[](VipsSourceCustom*, gint64 offset, int whence, FileCursor* file) -> gint64 {
    return file->seek(offset, whence);
  };
  g_signal_connect(source, "read", G_CALLBACK(read), &cursor);
  g_signal_connect(source, "seek", G_CALLBACK(seek), &cursor);
  return vips::VSource(VIPS_SOURCE(source));
}

ColourModel colour_of(const VImage& image) {
  if (image.interpretation() == VIPS_INTERPRETATION_CMYK && image.bands() >= 4) {
    return ColourModel::Cmyk;
  }
  if (image.bands() <= 2) return ColourModel::Grey;
  return image.bands() <= 4 ? ColourModel::Rgb : ColourModel::Multiband;
}

double white_of(VipsBandFormat format) {
  if (vips_band_format_iscomplex(format) != 0) reject("complex samples are not supported");
  return vips_band_format_isint(format) != 0 ? vips_image_get_format_max(format) : 1;
}

VipsBandFormat band_format_of(const TiffFile& file) {
  using enum TiffFile::Samples;
  const bool is_signed = file.samples == Signed;
  if (file.samples == Floating)
    return file.sample_bytes == 4 ? VIPS_FORMAT_FLOAT : VIPS_FORMAT_DOUBLE;
  if (file.sample_bytes == 1) return is_signed ? VIPS_FORMAT_CHAR : VIPS_FORMAT_UCHAR;
  if (file.sample_bytes == 2) return is_signed ? VIPS_FORMAT_SHORT : VIPS_FORMAT_USHORT;
  return is_signed ? VIPS_FORMAT_INT : VIPS_FORMAT_UINT;
}

class Decoder : public ImageReader {
 public:
  Decoder(std::shared_ptr<ByteStore> file, const ReadOptions& options)
      : file_(std::move(file)),
        limit_(options.limit),
        level_(options.level),
        format_(format_of(*file_)),
        cursor_(file_) {
    if (format_ != Format::Png) file_->expect_to_keep_all();
    if (format_ == Format::Tiff) tiff_ = TiffFile::open(file_);
    if (tiff_ && tiff_->is_slide) {
      tiff_->choose_level(0, false);
      slide_.emplace(file_, options.spill_folder);
    }
    attempt([&] {
      choose_level(options.keeps_bands);
      open_image();
    });
    const bool is_sideways = vips_image_get_orientation_swap(image_.get_image()) != 0;
    window_ = whole_box({image_.height(), image_.width()});
    read_metadata(is_sideways);
    if (is_sideways) std::swap(window_[0], window_[1]);
  }

  ImageSize size() const override { return {window_[0].size(), window_[1].size()}; }
  const ImageMetadata& metadata() const override { return metadata_; }
  std::vector<std::string> remarks() const override { return remarks_; }

  void restrict_to(const Box& window) override {
    window_ = window;
    if (tiff_ && !is_turned()) tiff_->window = window;
  }

  Raster read(int64_t rows) override {
    Raster raster{Tensor({dtype_, {rows, size().width, image_.bands()}}), colour_, white_};
    if (rows == 0) return raster;
    if (next_row_ < window_[0].begin) skip_to(window_[0].begin);
    take_rows(rows, raster.pixels.data());
    return raster;
  }

 private:
  void take_rows(int64_t rows, std::byte* target) {
    attempt([&] { copy_rows({next_row_, next_row_ + rows}, target); });
    next_row_ += rows;
    // A PNG is never read again, as a JPEG or a TIFF may be.
    if (format_ == Format::Png) file_->discard_before(cursor_.position());
  }

  // Tiles can be read in any order; anything else is decoded from the top.
  void skip_to(int64_t row) {
    if (slide_ || (tiff_ && tiff_->is_tiled) || own_rows_) next_row_ = row;
    while (next_row_ < row) take_rows(std::min(kRowsPerCall, row - next_row_), nullptr);
  }

  void choose_level(bool keeps_bands) {
    levels_ = slide_ ? slide_->levels() : std::vector<ImageSize>{};
    for (size_t i = 0; tiff_ && !slide_ && i < tiff_->levels.size(); ++i)
      levels_.push_back(tiff_->levels[i].size);
    if (level_ > 0 && level_ >= std::ssize(levels_)) {
      std::vector<std::string> sizes(levels_.size());
      for (size_t i = 0; i < sizes.size(); ++i)
        sizes[i] = text("{} is {}", i, format_size(levels_[i]));
      reject("there is no level {}: {}", level_,
             levels_.size() > 1 ? join(sizes) : "the file is not a pyramid");
    }
    if (tiff_ && !slide_) tiff_->choose_level(level_, keeps_bands);
  }

  // A pyramid's tags describe its first level.
  void read_metadata(bool is_sideways) {
    metadata_ = metadata_of(image_);
    if (tiff_ && !slide_) {
      std::string profile = std::move(metadata_.icc_profile);
      metadata_ = tiff_->metadata;
      metadata_.icc_profile = std::move(profile);
      if (tiff_->is_stack) remarks_.emplace_back("only the first of its pages");
    }
    if (levels_.size() > 1) {
      const double across = static_cast<double>(levels_[0].width) / image_.width();
      metadata_ =
          metadata_.on_grid({across, static_cast<double>(levels_[0].height) / image_.height()});
      const std::optional<Resolution>& fineness = metadata_.resolution;
      remarks_.push_back(
          text("level {} of 0 to {} (1:{:.3g}{})", level_, levels_.size() - 1, across,
               fineness ? text(", {:.4g} µm a pixel", 1000 / fineness->across) : ""));
    }
    if (is_sideways && metadata_.resolution)
      std::swap(metadata_.resolution->across, metadata_.resolution->down);
    if (is_turned() && !metadata_.georeferencing.empty()) {
      metadata_.georeferencing = {};
      remarks_.emplace_back("turned upright, which drops its georeferencing");
    }
  }

  // Nearly all JPEG files raise no warning, and only the others pay for a second look.
  template <class Work>
  void attempt(const Work& work) {
    for (bool must_reopen = false;; must_reopen = true) {
      try {
        if (must_reopen) open_image();
        work();
        return;
      } catch (const vips::VError&) {
        const std::string cause = take_library_error();
        cursor_.rethrow();
        if (own_rows_) own_rows_->rethrow();
        if (format_ != Format::Jpeg || std::exchange(is_lenient_, true)) reject_damaged(cause);
      }
    }
  }

  VImage open_own_rows() {
    if (std::max(tiff_->size.height, tiff_->size.width) > VIPS_MAX_COORD) {
      reject("a side of the image is too long");
    }
    VImage image =
        own_rows_.emplace([this] { return tiff_->read_block_row(); })
            .image(tiff_->size, tiff_->bands, band_format_of(*tiff_),
                   tiff_->is_cmyk ? VIPS_INTERPRETATION_CMYK : VIPS_INTERPRETATION_MULTIBAND);
    image.set(VIPS_META_ORIENTATION, tiff_->orientation);
    return image;
  }

  VImage load() {
    constexpr std::array kLoaders = {VImage::jpegload_source, VImage::pngload_source,
                                     VImage::webpload_source, VImage::tiffload_source};
    constexpr int64_t kLargestWebp = int64_t{1} << 30;
    if (format_ == Format::Webp && file_->size() > kLargestWebp) {
      fail(Code::ResourceExhausted, "a WebP file may have at most {}", format_bytes(kLargestWebp));
    }
    // Unless it is strict, libvips leaves a TIFF's unreadable tiles blank.
    const bool is_strict = (format_ == Format::Jpeg && !is_lenient_) || (tiff_ && tiff_->is_tiled);
    cursor_.seek(0, SEEK_SET);
    vips::VOption* options =
        VImage::option()
            ->set("fail_on", is_strict ? VIPS_FAIL_ON_WARNING : VIPS_FAIL_ON_ERROR)
            ->set("access", VIPS_ACCESS_SEQUENTIAL);
    if (tiff_)
      options->set("page", tiff_->levels[level_].page)
          ->set("subifd", tiff_->levels[level_].subdirectory);
    return kLoaders[std::to_underlying(format_)](source_for(cursor_), options);
  }

  // Why the decoder must hold the whole image; empty if it need not.
  std::string_view reason_to_hold_all() const {
    if (format_ == Format::Webp) return "WebP is decoded whole";
    if (image_.get_typeof("interlaced") != 0)
      return "a progressive or interlaced file is decoded whole";
    return is_turned() ? "a file that must be turned upright is decoded whole" : "";
  }

  void check_limit() const {
    const std::string_view reason = limit_.is_streamed ? reason_to_hold_all() : "";
    ImageSize held{image_.height(), image_.width()};
    if (!limit_.is_streamed || !reason.empty()) {
      limit_.require(held, image_.bands(), reason);
      return;
    }
    held.height =
        std::min(held.height, std::max(tiff_ ? tiff_->rows_at_once : 0, 16 * kRowsPerCall));
    limit_.require(held, image_.bands(), "so many of its rows are decoded at once");
  }

  void open_image() {
    if (slide_) {
      image_ = slide_->load(level_);
    } else {
      image_ = tiff_ && tiff_->needs_own_reader ? open_own_rows() : load();
    }
    check_limit();
    if (const auto loss = is_lenient_ ? jpeg_data_loss(file_) : std::nullopt) reject_damaged(*loss);
    const VipsInterpretation space = image_.interpretation();
    if (space == VIPS_INTERPRETATION_LAB || space == VIPS_INTERPRETATION_LABS ||
        space == VIPS_INTERPRETATION_LABQ || space == VIPS_INTERPRETATION_XYZ) {
      image_ = image_.colourspace(VIPS_INTERPRETATION_sRGB);
    }
    colour_ = colour_of(image_);
    white_ = white_of(image_.format());
    dtype_ = image_.format() == VIPS_FORMAT_UCHAR ? DType::UInt8 : DType::UInt16;
    if (image_.format() != VIPS_FORMAT_UCHAR && image_.format() != VIPS_FORMAT_USHORT) {
      image_ = image_.cast(VIPS_FORMAT_FLOAT);
      dtype_ = DType::Float32;
    }
    copy_rows({0, next_row_}, nullptr);
  }

  bool is_turned() const { return vips_image_get_orientation(image_.get_image()) != 1; }

  // With no target, it only skips them.
  void copy_rows(Interval rows, std::byte* target) {
    if (rows.size() == 0) return;
    // The file can be read only from the top down, so it is turned after it is in memory.
    if (is_turned()) image_ = image_.copy_memory().autorot();
    const vips::VRegion region = image_.region();
    const auto left = static_cast<int>(window_[1].begin);
    const auto width = static_cast<int>(window_[1].size());
    const size_t length = width * VIPS_IMAGE_SIZEOF_PEL(image_.get_image());
    for (auto top = static_cast<int>(rows.begin); top < rows.end; top += kRowsPerCall) {
      const auto count = static_cast<int>(std::min(kRowsPerCall, rows.end - top));
      region.prepare(left, top, width, count);
      for (int y = top; target != nullptr && y < top + count; ++y, target += length) {
        std::memcpy(target, region.addr(left, y), length);
      }
    }
  }

  std::shared_ptr<ByteStore> file_;
  PixelLimit limit_;
  int64_t level_;
  Format format_;
  FileCursor cursor_;
  std::unique_ptr<TiffFile> tiff_;
  std::optional<Slide> slide_;
  std::vector<ImageSize> levels_;
  std::optional<RowFeed> own_rows_;
  bool is_lenient_ = false;

  VImage image_;
  DType dtype_ = DType::UInt8;
  ColourModel colour_ = ColourModel::Multiband;
  double white_ = 1;
  ImageMetadata metadata_;
  std::vector<std::string> remarks_;
  // Of the upright image.
  Box window_;
  int64_t next_row_ = 0;
};

}  // namespace

bool is_tiff(ByteStore& file) {
  using namespace std::string_view_literals;
  return std::ranges::contains(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                               start_of(file).substr(0, 4));
}

void PixelLimit::require(ImageSize size, int64_t bands, std::string_view reason) const {
  if (element_count({size.height, size.width, ceil_divide(bands, 4)}) <= most) return;
  fail(Code::ResourceExhausted,
       "{}x{} pixels of {} bands are past --max-image-pixels, which is {}; {}", size.width,
       size.height, bands, most,
       reason.empty() ? "`convserve infer` and the LargeImage service stream larger images"
                      : reason);
}

std::unique_ptr<ImageReader> ImageReader::open(std::shared_ptr<ByteStore> file,
                                               const ReadOptions& options) {
  start_libvips();
  return std::make_unique<Decoder>(std::move(file), options);
}

}  // namespace convserve
