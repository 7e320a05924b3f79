#include "imaging/tiff_writer.h"

#include <algorithm>
#include <cmath>

#include "imaging/file_target.h"
#include "imaging/libtiff.h"
#include "imaging/no_data.h"
#include "imaging/samples.h"
#include "runtime/spool.h"

namespace convserve {
namespace {

// A larger image is a tiled BigTIFF, so that viewers can open part of it, and compressed for speed.
constexpr int64_t kLargestInStrips = int64_t{64} << 20;
constexpr int64_t kBlockSide = 256;

FileTarget& target_of(thandle_t handle) { return *static_cast<FileTarget*>(handle); }

// Averaging would invent classes, and blur no-data into its neighbours.
Tensor halved(const Tensor& pixels, bool averages) {
  const int64_t height = pixels.shape()[0];
  const int64_t width = pixels.shape()[1];
  const int64_t bands = pixels.shape()[2];
  Tensor result({pixels.dtype(), {ceil_divide(height, 2), ceil_divide(width, 2), bands}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    T* to = result.elements<T>().data();
    for (int64_t y = 0; y < height; y += 2) {
      const int64_t below = y + 1 < height ? width * bands : 0;
      for (int64_t x = 0; x < width; x += 2) {
        const int64_t right = x + 1 < width ? bands : 0;
        const T* from = &pixels.elements<T>()[((y * width) + x) * bands];
        for (const T* end = from + bands; from < end; ++from) {
          *to++ = averages
                      ? to_sample<T>(
                            (1.0F * from[0] + from[right] + from[below] + from[below + right]) / 4)
                      : *from;
        }
      }
    }
  });
  return result;
}

// Fills spans of any length from blocks of rows.
class RowQueue {
 public:
  explicit RowQueue(const std::function<Tensor()>& next_rows) : next_rows_(next_rows) {}

  void fill(std::span<std::byte> to) {
    while (!to.empty()) {
      if (rest_.empty()) {
        block_ = next_rows_();
        rest_ = std::as_bytes(std::span(block_.bytes()));
      }
      const size_t length = std::min(to.size(), rest_.size());
      std::ranges::copy(rest_.first(length), to.begin());
      rest_ = rest_.subspan(length);
      to = to.subspan(length);
    }
  }

 private:
  const std::function<Tensor()>& next_rows_;
  Tensor block_;
  std::span<const std::byte> rest_;
};

class TiffWriter {
 public:
  using Fill = std::function<void(std::span<std::byte>)>;

  TiffWriter(const ImageFormat& format, const FileWriter& write)
      : format_(format),
        metadata_(format.metadata),
        is_large_(format.bytes() > kLargestInStrips),
        is_tiled_(format.pixels.bytes() > kLargestInStrips || format.is_pyramid),
        target_(write) {
    const TiffIo io{.file = &target_,
                    .read = [](thandle_t file, void* to,
                               tmsize_t count) { return target_of(file).read(to, count); },
                    .write = [](thandle_t file, void* from,
                                tmsize_t count) { return target_of(file).write(from, count); },
                    .seek = [](thandle_t file, toff_t offset, int whence) -> toff_t {
                      return target_of(file).seek(static_cast<int64_t>(offset), whence);
                    },
                    .size = [](thandle_t file) -> toff_t { return target_of(file).size(); }};
    handle_ = open_tiff(io, is_large_ ? "w8" : "w");
    require(handle_ != nullptr);
  }

  void write_pages(const Fill& fill) {
    for (int64_t page = 0; page < format_.pages; ++page) write_levels(fill);
    handle_.reset();
    require(true);
    target_.flush();
  }

 private:
  // Each level waits in a spool while the one before it is written.
  void write_levels(Fill fill) {
    for (TensorType level = format_.pixels;;) {
      TensorType next = level;
      for (const size_t axis : {0, 1}) next.shape[axis] = ceil_divide(level.shape[axis], 2);
      const bool is_last =
          !format_.is_pyramid || std::max(level.shape[0], level.shape[1]) <= kBlockSide;
      const auto reduced =
          is_last ? nullptr : std::make_shared<Spool>(next.bytes(), format_.spill_folder);
      write_level(level, fill, reduced.get());
      if (is_last) break;
      reduced->publish(next.bytes());
      fill = [reduced, done = int64_t{0}](std::span<std::byte> to) mutable {
        reduced->read(done, to);
        reduced->discard_before(done += std::ssize(to));
      };
      level = next;
    }
  }

  void require(bool succeeded) const {
    target_.rethrow();
    if (!succeeded) fail(Code::Internal, "libtiff could not write the image");
  }

  template <class... Values>
  void set(uint32_t tag, Values... values) const {
    require(TIFFSetField(handle_.get(), tag, values...) != 0);
  }

  void describe_bands(int bands) const {
    const bool has_alpha = (bands == 2 || bands == 4) && format_.metadata.extra_band_is_alpha;
    const int colours = bands == 3 || (bands == 4 && has_alpha) ? 3 : 1;
    set(TIFFTAG_SAMPLESPERPIXEL, bands);
    set(TIFFTAG_PHOTOMETRIC, colours == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    const std::vector<uint16_t> extras(
        bands - colours, has_alpha ? EXTRASAMPLE_UNASSALPHA : EXTRASAMPLE_UNSPECIFIED);
    if (!extras.empty()) set(TIFFTAG_EXTRASAMPLES, bands - colours, extras.data());
  }

  void describe(const TensorType& level) const {
    const Shape& full = format_.pixels.shape;
    const bool is_real = level.dtype == DType::Float32;
    set(TIFFTAG_IMAGELENGTH, static_cast<uint32_t>(level.shape[0]));
    set(TIFFTAG_IMAGEWIDTH, static_cast<uint32_t>(level.shape[1]));
    describe_bands(static_cast<int>(level.shape[2]));
    set(TIFFTAG_BITSPERSAMPLE, static_cast<int>(8 * size_of(level.dtype)));
    set(TIFFTAG_SAMPLEFORMAT, is_real ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT);
    set(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    set(TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
    if (!is_real && !format_.is_mask()) set(TIFFTAG_PREDICTOR, PREDICTOR_HORIZONTAL);
    if (is_large_) set(TIFFTAG_ZIPQUALITY, 1);
    set(is_tiled_ ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, uint32_t{kBlockSide});
    if (is_tiled_) set(TIFFTAG_TILEWIDTH, uint32_t{kBlockSide});

    const auto ratio = [&](size_t axis) {
      return static_cast<double>(full[axis]) / static_cast<double>(level.shape[axis]);
    };
    ImageMetadata metadata = metadata_;
    if (level.shape != full) {
      set(TIFFTAG_SUBFILETYPE, uint32_t{FILETYPE_REDUCEDIMAGE});
      metadata = metadata.on_grid({ratio(1), ratio(0)});
      metadata.georeferencing = {};
    }
    write_tiff_metadata(handle_.get(), metadata);
  }

  void write_tiles(const Tensor& rows, int64_t top) const {
    const Shape& shape = rows.shape();
    const int64_t pixel = shape[2] * size_of(rows.dtype());
    std::vector<std::byte> tile(kBlockSide * kBlockSide * pixel);
    for (int64_t left = 0; left < shape[1]; left += kBlockSide) {
      const int64_t width = std::min(kBlockSide, shape[1] - left);
      if (width < kBlockSide || shape[0] < kBlockSide) std::ranges::fill(tile, std::byte{});
      for (int64_t y = 0; y < shape[0]; ++y) {
        std::copy_n(rows.data() + (((y * shape[1]) + left) * pixel), width * pixel,
                    &tile[y * kBlockSide * pixel]);
      }
      require(TIFFWriteTile(handle_.get(), tile.data(), left, top, 0, 0) > 0);
    }
  }

  // A mask holds the no-data value where its scores were NaN, which shows only as it is written.
  void declare_any_no_data(const Tensor& rows) {
    if (metadata_.no_data || !format_.is_mask() || format_.is_no_data_a_class()) return;
    if (!holds_value(rows, format_.no_data_value())) return;
    metadata_.no_data = format_.no_data_value();
    write_tiff_metadata(handle_.get(), {.no_data = metadata_.no_data});
  }

  void write_level(const TensorType& level, const Fill& fill, Spool* reduced) {
    describe(level);
    int64_t reduced_bytes = 0;
    for (int64_t top = 0; top < level.shape[0]; top += kBlockSide) {
      Tensor rows({level.dtype,
                   {std::min(kBlockSide, level.shape[0] - top), level.shape[1], level.shape[2]}});
      fill({rows.data(), rows.bytes().size()});
      declare_any_no_data(rows);
      if (reduced != nullptr) {
        const Tensor half = halved(rows, !format_.is_mask() && !format_.metadata.no_data);
        reduced->write(reduced_bytes, std::as_bytes(std::span(half.bytes())));
        reduced_bytes += half.type().bytes();
      }
      if (is_tiled_) {
        write_tiles(rows, top);
      } else {
        require(TIFFWriteEncodedStrip(handle_.get(), top / kBlockSide, rows.data(),
                                      rows.type().bytes()) > 0);
      }
    }
    // libtiff reads a directory back to link the next one to it.
    target_.remembers = true;
    require(TIFFWriteDirectory(handle_.get()) != 0);
    target_.remembers = false;
  }

  const ImageFormat& format_;
  ImageMetadata metadata_;
  const bool is_large_;
  const bool is_tiled_;
  FileTarget target_;
  std::shared_ptr<TIFF> handle_;
};

}  // namespace

void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                const FileWriter& write) {
  RowQueue rows(next_rows);
  TiffWriter(format, write).write_pages([&](std::span<std::byte> to) { rows.fill(to); });
}

}  // namespace convserve
