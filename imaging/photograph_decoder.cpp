#include "imaging/photograph_decoder.h"

#include <array>
#include <cmath>

#include "base/text.h"
#include "imaging/jpeg2000_header.h"
#include "imaging/jpeg_check.h"
#include "imaging/libvips.h"

namespace convserve {

const PhotographFormat kJpeg{"JPEG", "jpegload_source", "JPEG"};
const PhotographFormat kJpeg2000{"JPEG 2000", "jp2kload_source", nullptr, "", 6};

namespace {

using vips::VImage;

const PhotographFormat kPng{"PNG", "pngload_source", "PNG"};
const PhotographFormat kWebp{"WebP", "webpload_source", nullptr, "WebP is decoded whole", 4};
const PhotographFormat kGif{"GIF", "gifload_source", nullptr, "GIF is decoded whole", 4};
const PhotographFormat kHeif{"HEIC or AVIF", "heifload_source", nullptr,
                             "HEIC and AVIF are decoded whole", 4};

// libvips reads a file of a format that is decoded whole into memory first.
constexpr int64_t kLargestHeldFile = int64_t{1} << 30;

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

int64_t integer_field(const VImage& image, const char* name) {
  return image.get_typeof(name) != 0 ? image.get_int(name) : 0;
}

class LibvipsPhotograph : public PhotographDecoder {
 public:
  LibvipsPhotograph(std::shared_ptr<ByteBuffer> file, const PhotographFormat& format)
      : file_(std::move(file)), format_(format), cursor_(file_) {
    if (!is(kPng)) expect_to_read_again(*file_);
    if (!format.reason_to_hold_all.empty() && file_->size() > kLargestHeldFile) {
      fail(Code::ResourceExhausted, "a {} file may have at most {}", format.name,
           format_bytes(kLargestHeldFile));
    }
    attempt("header", [&] { load(); });
  }

  bool has_palette() const override { return integer_field(image_, VIPS_META_PALETTE) != 0; }

  DecodedRows read(const Box& crop) override {
    Tensor pixels({header.format.dtype, {crop[0].size(), crop[1].size(), header.format.channels}});
    attempt(text("rows {} to {}", crop[0].begin, crop[0].end - 1), [&] {
      if (std::exchange(must_check_for_loss_, false)) require_no_loss();
      skip_to(crop[0].begin, crop[1]);
      copy_crop(image_, crop, pixels.data());
    });
    next_row_ = crop[0].end;
    release_read_bytes();
    return {pixels};
  }

 private:
  bool is(const PhotographFormat& format) const { return &format_ == &format; }

  // A PNG is never read again, as a JPEG may be.
  void release_read_bytes() {
    if (is(kPng) && file_->pipe() != nullptr) file_->pipe()->discard_before(cursor_.position());
  }

  // JPEG and PNG are decoded from the top, and libvips would hold all that one call skips.
  void skip_to(int64_t row, Interval columns) {
    while ((is(kJpeg) || is(kPng)) && next_row_ < row) {
      const Interval rows{next_row_, std::min(next_row_ + kRowsPerCall, row)};
      copy_crop(image_, {rows, columns}, nullptr);
      next_row_ = rows.end;
      release_read_bytes();
    }
  }

  void require_no_loss() const {
    if (const auto loss = jpeg_data_loss(file_)) reject_damaged(*loss);
  }

  // libvips takes harmless stray bytes in a JPEG for damage. Nearly all files have neither, and
  // only the others pay for a second look.
  template <class Work>
  void attempt(std::string_view part, const Work& work) {
    for (bool must_reload = false;; must_reload = true) {
      try {
        if (must_reload) load();
        work();
        return;
      } catch (const vips::VError&) {
        cursor_.rethrow();
        if (!is(kJpeg) || std::exchange(is_lenient_, true)) {
          reject_damaged(text("the {} file's {} cannot be decoded", format_.name, part));
        }
        must_check_for_loss_ = true;
      }
    }
  }

  VImage call_loader(vips::VOption* options) {
    const bool is_strict = is(kGif) || is(kJpeg2000) || (is(kJpeg) && !is_lenient_);
    VImage image;
    cursor_.seek(0, SEEK_SET);
    VImage::call(format_.loader,
                 options->set("source", source_for(cursor_))
                     ->set("fail_on", is_strict ? VIPS_FAIL_ON_WARNING : VIPS_FAIL_ON_ERROR)
                     ->set("access", VIPS_ACCESS_SEQUENTIAL)
                     ->set("out", &image));
    return image;
  }

  void load() {
    image_ = call_loader(VImage::option());
    next_row_ = 0;
    header.size = {image_.height(), image_.width()};
    header.orientation = vips_image_get_orientation(image_.get_image());
    header.metadata = metadata_of(image_);
    header.format = pixel_format_of(image_);
    header.reason_to_hold_all = format_.reason_to_hold_all;
    header.copies_held = format_.copies_held;
    if (!is(kGif) && image_.get_typeof("interlaced") != 0)
      header.reason_to_hold_all = "a progressive or interlaced file is decoded whole";
    if (is(kJpeg2000)) adjust_jpeg2000();
    if (is(kJpeg2000) || is(kHeif)) restore_depth();
    if (header.format.dtype == DType::Float32) image_ = image_.cast(VIPS_FORMAT_FLOAT);
  }

  void adjust_jpeg2000() {
    const Jpeg2000Header stored = Jpeg2000Header::read(*file_);
    // libvips takes any second or fourth channel for alpha, though it may be near-infrared.
    if (header.format.alpha != Alpha::None && stored.alpha == Alpha::None) {
      header.format.colour = ColourModel::Multichannel;
      header.metadata.extra_channel_is_alpha = false;
    }
    header.format.alpha = stored.alpha;
    if (stored.tile.height < header.size.height || stored.tile.width < header.size.width) {
      // libvips keeps three rows of tiles.
      header.block.height = 3 * stored.tile.height;
      return;
    }
    // Otherwise it would decode the one tile again for each small part of it.
    image_ = call_loader(VImage::option()->set("oneshot", true));
    header.reason_to_hold_all = "JPEG 2000 without tiles is decoded whole";
  }

  // libvips shifts samples of 10 or 12 bits up to fill 16.
  void restore_depth() {
    const auto bits = static_cast<int>(integer_field(image_, VIPS_META_BITS_PER_SAMPLE));
    const auto spare = static_cast<int>(8 * vips_format_sizeof(image_.format())) - bits;
    if (bits == 0 || spare <= 0) return;
    image_ = image_ >> spare;
    header.format.white = std::floor(std::ldexp(header.format.white, -spare));
  }

  std::shared_ptr<ByteBuffer> file_;
  const PhotographFormat& format_;
  FileCursor cursor_;
  VImage image_;
  bool is_lenient_ = false;
  bool must_check_for_loss_ = false;
  int64_t next_row_ = 0;
};

}  // namespace

const PhotographFormat* find_photograph_format(const std::shared_ptr<ByteBuffer>& file) {
  start_libvips();
  FileCursor cursor(file);
  const vips::VSource source = source_for(cursor);
  for (const PhotographFormat* format : {&kJpeg, &kPng, &kWebp, &kGif, &kJpeg2000, &kHeif}) {
    const bool is_found = vips_foreign_is_a_source(format->loader, source.get_source()) != 0;
    cursor.rethrow();
    if (is_found) return format;
  }
  return nullptr;
}

std::unique_ptr<PhotographDecoder> open_photograph(std::shared_ptr<ByteBuffer> file,
                                                   const PhotographFormat& format) {
  start_libvips();
  return std::make_unique<LibvipsPhotograph>(std::move(file), format);
}

}  // namespace convserve
