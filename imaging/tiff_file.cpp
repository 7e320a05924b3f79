#include "imaging/tiff_file.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/copy.h"
#include "graph/error.h"
#include "imaging/libtiff.h"

namespace convserve {
namespace {

constexpr int kMostDirectories = 64;
constexpr std::string_view kConversion = "convert it: gdal_translate in.tif out.tif -co TILED=YES";

FileCursor& cursor_of(thandle_t handle) { return *static_cast<FileCursor*>(handle); }

std::shared_ptr<TIFF> open_handle(FileCursor& cursor) {
  const TiffIo io{.file = &cursor,
                  .read = [](thandle_t file, void* to,
                             tmsize_t count) { return cursor_of(file).read(to, count); },
                  .write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
                  .seek = [](thandle_t file, toff_t offset, int whence) -> toff_t {
                    return cursor_of(file).seek(static_cast<int64_t>(offset), whence);
                  },
                  .size = [](thandle_t file) -> toff_t { return cursor_of(file).size(); }};
  std::shared_ptr<TIFF> handle = open_tiff(io, "rm");
  cursor.rethrow();
  return handle;
}

ImageSize size_of_directory(TIFF* file) {
  return {tiff_field<uint32_t>(file, TIFFTAG_IMAGELENGTH),
          tiff_field<uint32_t>(file, TIFFTAG_IMAGEWIDTH)};
}

std::string_view text_field(TIFF* file, uint32_t tag) {
  const char* value = tiff_field<const char*>(file, tag);
  return value != nullptr ? value : "";
}

// The marks by which OpenSlide knows them.
bool is_from_a_scanner(TIFF* file) {
  constexpr uint32_t kHamamatsuFlag = 65420;
  const std::string_view description = text_field(file, TIFFTAG_IMAGEDESCRIPTION);
  const std::string_view software = text_field(file, TIFFTAG_SOFTWARE);
  uint32_t length = 0;
  const char* packet = nullptr;
  TIFFGetField(file, TIFFTAG_XMLPACKET, &length, &packet);
  const bool is_marked = description.starts_with("Aperio") ||
                         description.contains("leica-microsystems.com/scn") ||
                         software.starts_with("Philips") || software.starts_with("MedScan");
  return (is_marked && TIFFIsTiled(file) != 0) ||
         std::string_view(packet, length).contains("<iScan") ||
         TIFFFindField(file, kHamamatsuFlag, TIFF_ANY) != nullptr;
}

// Either side may have been rounded, at each halving.
bool is_reduction_of(ImageSize small, ImageSize large) {
  const auto real = [](int64_t length) { return static_cast<double>(length); };
  const double skew =
      (real(small.height) * real(large.width)) - (real(small.width) * real(large.height));
  return small.width > 0 && small.height > 0 &&
         small.width + small.height < large.width + large.height &&
         std::abs(skew) <= 2 * real(large.width + large.height);
}

}  // namespace

std::unique_ptr<TiffFile> TiffFile::open(std::shared_ptr<ByteStore> file) {
  auto result = std::make_unique<TiffFile>(std::move(file));
  result->handle_ = open_handle(result->cursor_);
  if (!result->handle_) return nullptr;
  read_tiff_metadata(result->handle_.get(), result->metadata);
  result->is_slide = is_from_a_scanner(result->handle_.get());
  result->find_levels();
  return result;
}

// A slide's thumbnail and label are in strips and unmarked, and GDAL's masks are marked as such.
void TiffFile::find_levels() {
  TIFF* file = handle_.get();
  const ImageSize full = size_of_directory(file);
  const auto full_bands = tiff_field<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL);
  levels = {{.size = full, .offset = TIFFCurrentDirOffset(file)}};
  const auto consider = [&](int page, int subdirectory) {
    const auto kind = tiff_field<uint32_t>(file, TIFFTAG_SUBFILETYPE);
    if ((kind == FILETYPE_REDUCEDIMAGE || (kind == 0 && TIFFIsTiled(file) != 0)) &&
        tiff_field<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL) == full_bands &&
        is_reduction_of(size_of_directory(file), full)) {
      levels.push_back({size_of_directory(file), page, subdirectory, TIFFCurrentDirOffset(file)});
    }
  };
  uint16_t count = 0;
  const uint64_t* listed = nullptr;
  TIFFGetField(file, TIFFTAG_SUBIFD, &count, &listed);
  const std::vector<uint64_t> offsets(listed, listed + std::min<int>(count, kMostDirectories));
  for (int page = 1; !is_stack && page < kMostDirectories && TIFFReadDirectory(file) != 0; ++page) {
    const bool is_mask = (tiff_field<uint32_t>(file, TIFFTAG_SUBFILETYPE) & FILETYPE_MASK) != 0;
    is_stack = !is_mask && size_of_directory(file) == full;
    if (offsets.empty()) consider(page, -1);
  }
  for (int i = 0; i < std::ssize(offsets) && TIFFSetSubDirectory(file, offsets[i]) != 0; ++i)
    consider(0, i);
  cursor_.rethrow();
  std::ranges::stable_sort(levels, std::greater{},
                           [](const Level& level) { return level.size.width + level.size.height; });
}

void TiffFile::choose_level(size_t level, bool keeps_bands) {
  TIFF* file = handle_.get();
  if (TIFFSetSubDirectory(file, levels[level].offset) == 0) {
    cursor_.rethrow();
    reject("the image is damaged or cut short (at level {})", level);
  }
  size = levels[level].size;
  window = whole_box({size.height, size.width});
  is_tiled = TIFFIsTiled(file) != 0;
  has_planes_ = tiff_field<uint16_t>(file, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE &&
                tiff_field<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL) > 1;
  if (!is_slide) require_readable();
  needs_own_reader = !is_slide && defeats_libvips(keeps_bands);
  if (is_tiled || needs_own_reader ||
      tiff_field<uint16_t>(file, TIFFTAG_COMPRESSION) != COMPRESSION_NONE) {
    rows_at_once = tiff_field<uint32_t>(file, is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
  }
  if (needs_own_reader) read_sample_format();
}

void TiffFile::require_readable() const {
  // libvips decodes Aperio's three kinds of JPEG 2000 itself.
  const Index known_to_libvips = {33003, 33004, 33005};
  const int compression = tiff_field<uint16_t>(handle_.get(), TIFFTAG_COMPRESSION);
  if (TIFFIsCODECConfigured(compression) == 0 &&
      !std::ranges::contains(known_to_libvips, compression)) {
    reject("the TIFF compression {} is not supported; {}", compression, kConversion);
  }
  const auto bits = tiff_field<uint16_t>(handle_.get(), TIFFTAG_BITSPERSAMPLE);
  if (!std::has_single_bit(bits))
    reject("a TIFF of {} bits a sample is not supported; {} -ot UInt16 -co NBITS=16", bits,
           kConversion);
}

// It refuses planes in tiles and scrambles them in strips. It also refuses float64, tiles of JPEG
// with other than 1 or 3 bands, and sparse files, which leave out the blocks without data.
bool TiffFile::defeats_libvips(bool keeps_bands) const {
  TIFF* file = handle_.get();
  const auto count = tiff_field<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL);
  uint16_t extras = 0;
  const uint16_t* kinds = nullptr;
  TIFFGetFieldDefaulted(file, TIFFTAG_EXTRASAMPLES, &extras, &kinds);
  const bool is_premultiplied =
      std::ranges::contains(std::span(kinds, extras), EXTRASAMPLE_ASSOCALPHA);
  const bool is_jpeg = tiff_field<uint16_t>(file, TIFFTAG_COMPRESSION) == COMPRESSION_JPEG;
  return has_planes_ || tiff_field<uint16_t>(file, TIFFTAG_BITSPERSAMPLE) == 64 ||
         (is_tiled && is_jpeg && count != 1 && count != 3) || (keeps_bands && is_premultiplied) ||
         is_sparse();
}

bool TiffFile::is_sparse() const {
  TIFF* file = handle_.get();
  const uint32_t blocks = is_tiled ? TIFFNumberOfTiles(file) : TIFFNumberOfStrips(file);
  // libtiff also gives zeros for the blocks that a damaged directory does not list.
  if (blocks > cursor_.size() / 4) return false;
  for (uint32_t block = 0; block < blocks; ++block) {
    if (TIFFGetStrileOffset(file, block) == 0 && TIFFGetStrileByteCount(file, block) == 0)
      return true;
  }
  return false;
}

void TiffFile::read_sample_format() {
  TIFF* file = handle_.get();
  const int bits = tiff_field<uint16_t>(file, TIFFTAG_BITSPERSAMPLE);
  const int format = tiff_field<uint16_t>(file, TIFFTAG_SAMPLEFORMAT);
  const int colours = tiff_field<uint16_t>(file, TIFFTAG_PHOTOMETRIC);
  const bool is_floating = format == SAMPLEFORMAT_IEEEFP && (bits == 32 || bits == 64);
  const bool is_integer = (format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_INT) &&
                          (bits == 8 || bits == 16 || bits == 32);
  const bool is_jpeg = colours == PHOTOMETRIC_YCBCR && !has_planes_ &&
                       tiff_field<uint16_t>(file, TIFFTAG_COMPRESSION) == COMPRESSION_JPEG;
  if (is_jpeg) TIFFSetField(file, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
  const bool is_direct = colours == PHOTOMETRIC_MINISBLACK || colours == PHOTOMETRIC_RGB ||
                         colours == PHOTOMETRIC_SEPARATED || is_jpeg;
  if (!is_direct || (!is_floating && !is_integer)) {
    reject(
        "a TIFF of {} bits and photometric type {} is not supported in this layout; {} -co "
        "INTERLEAVE=PIXEL",
        bits, colours, kConversion);
  }
  bands = tiff_field<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL);
  sample_bytes = bits / 8;
  if (format != SAMPLEFORMAT_UINT) samples = is_floating ? Samples::Floating : Samples::Signed;
  orientation = tiff_field<uint16_t>(file, TIFFTAG_ORIENTATION);
  is_cmyk = colours == PHOTOMETRIC_SEPARATED && bands >= 4;
}

// As in GDAL, a block that is left out holds the no-data value, or else zeros.
void TiffFile::read_block(uint32_t number, int64_t rows, Tensor& block) {
  TIFF* file = handle_.get();
  if (TIFFGetStrileOffset(file, number) == 0 && TIFFGetStrileByteCount(file, number) == 0) {
    const DType real = sample_bytes == 4 ? DType::Float32 : DType::Float64;
    const Tensor value = Tensor::from_reals(
        {samples == Samples::Floating ? real : DType::Int64, {}}, {metadata.no_data.value_or(0)});
    for (int64_t i = 0; i < block.size(); i += sample_bytes)
      std::copy_n(value.data(), sample_bytes, block.data() + i);
    return;
  }
  const int64_t bytes = is_tiled ? block.size() : block.size() / block.shape()[0] * rows;
  const auto read = is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  if (read(file, number, block.data(), bytes) != bytes) {
    cursor_.rethrow();
    reject("the image is damaged or cut short (at {} {})", is_tiled ? "tile" : "strip", number);
  }
}

Tensor TiffFile::read_block_row() {
  TIFF* file = handle_.get();
  const int64_t height = is_tiled ? rows_at_once : std::min(rows_at_once, size.height);
  const int64_t width = is_tiled ? tiff_field<uint32_t>(file, TIFFTAG_TILEWIDTH) : size.width;
  constexpr int64_t kLargestOverhangingTile = int64_t{4096} * 4096;
  const int64_t block_pixels = checked_multiply(height, width);
  if (block_pixels == 0 || block_pixels > std::max(2 * std::min(size.height, height) * size.width,
                                                   kLargestOverhangingTile)) {
    reject("tiles of {}x{} do not suit the image", width, height);
  }
  const int64_t top = next_row_;
  const int64_t rows = std::min(height, size.height - top);
  next_row_ += rows;

  Tensor pixels({DType::UInt8, {rows, size.width, bands, sample_bytes}});
  if (top + rows <= window[0].begin || top >= window[0].end) return pixels;
  const int64_t together = has_planes_ ? 1 : bands;
  Tensor block({DType::UInt8, {height, width, together, sample_bytes}});
  const Box blocks = {{0, bands / together},
                      {window[1].begin / width, ceil_divide(window[1].end, width)}};
  for_each_index(blocks, [&](const Index& at) {
    const int64_t left = at[1] * width;
    read_block(
        is_tiled ? TIFFComputeTile(file, left, top, 0, at[0]) : TIFFComputeStrip(file, top, at[0]),
        rows, block);
    View part = View::row_major(pixels.type());
    const int64_t offset = part.offset_of({0, left, at[0], 0});
    part.region = whole_box({rows, std::min(width, size.width - left), together, sample_bytes});
    copy_elements(View::row_major(block.type()), block.data(), part, pixels.data() + offset);
  });
  return pixels;
}

}  // namespace convserve
