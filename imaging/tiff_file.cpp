#include "imaging/tiff_file.h"

#include <tiffio.h>

#include <algorithm>

#include "graph/copy.h"
#include "graph/error.h"

namespace convserve {
namespace {

FileCursor& cursor_of(thandle_t handle) { return *static_cast<FileCursor*>(handle); }

// Failures show in return values, and libvips' own handlers would add them to its error log.
int stay_quiet(TIFF* /*file*/, void* /*data*/, const char* /*module*/, const char* /*format*/,
               va_list /*values*/) {
  return 1;
}

std::shared_ptr<TIFF> open_handle(FileCursor& cursor) {
  const std::shared_ptr<TIFFOpenOptions> options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), stay_quiet, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), stay_quiet, nullptr);
  TIFF* opened = TIFFClientOpenExt(
      "request", "rm", &cursor,
      [](thandle_t file, void* to, tmsize_t count) { return cursor_of(file).read(to, count); },
      [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
      [](thandle_t file, toff_t offset, int whence) -> toff_t {
        return cursor_of(file).seek(static_cast<int64_t>(offset), whence);
      },
      [](thandle_t) { return 0; }, [](thandle_t file) -> toff_t { return cursor_of(file).size(); },
      nullptr, nullptr, options.get());
  cursor.rethrow();
  if (opened == nullptr) return nullptr;
  return {opened, TIFFClose};
}

template <class T>
T field(TIFF* file, uint32_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

}  // namespace

std::unique_ptr<TiffFile> TiffFile::open(std::shared_ptr<ByteStore> file) {
  auto result = std::make_unique<TiffFile>(std::move(file));
  result->handle_ = open_handle(result->cursor_);
  TIFF* handle = result->handle_.get();
  if (handle == nullptr) return nullptr;
  const bool is_tiled = result->is_tiled = TIFFIsTiled(handle) != 0;
  const bool has_planes = field<uint16_t>(handle, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  if (is_tiled || has_planes || field<uint16_t>(handle, TIFFTAG_COMPRESSION) != COMPRESSION_NONE) {
    result->rows_at_once =
        field<uint32_t>(handle, is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
  }
  result->has_tiled_planes = is_tiled && has_planes;
  if (result->has_tiled_planes) result->read_plane_format();
  return result;
}

void TiffFile::read_plane_format() {
  TIFF* handle = handle_.get();
  const int bits = field<uint16_t>(handle, TIFFTAG_BITSPERSAMPLE);
  const int format = field<uint16_t>(handle, TIFFTAG_SAMPLEFORMAT);
  const int colours = field<uint16_t>(handle, TIFFTAG_PHOTOMETRIC);
  const bool is_floating = format == SAMPLEFORMAT_IEEEFP && (bits == 32 || bits == 64);
  const bool is_integer = (format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_INT) &&
                          (bits == 8 || bits == 16 || bits == 32);
  const bool is_direct = colours == PHOTOMETRIC_MINISBLACK || colours == PHOTOMETRIC_RGB ||
                         colours == PHOTOMETRIC_SEPARATED;
  if (!is_direct || (!is_floating && !is_integer)) {
    reject(
        "a TIFF with tiled planes of {} bits and photometric type {} is not supported; save it "
        "with interleaved bands",
        bits, colours);
  }
  size = {field<uint32_t>(handle, TIFFTAG_IMAGELENGTH),
          field<uint32_t>(handle, TIFFTAG_IMAGEWIDTH)};
  bands = field<uint16_t>(handle, TIFFTAG_SAMPLESPERPIXEL);
  sample_bytes = bits / 8;
  if (format != SAMPLEFORMAT_UINT) samples = is_floating ? Samples::Floating : Samples::Signed;
  orientation = field<uint16_t>(handle, TIFFTAG_ORIENTATION);
  is_cmyk = colours == PHOTOMETRIC_SEPARATED && bands >= 4;
}

Tensor TiffFile::read_tile_row() {
  TIFF* handle = handle_.get();
  const int64_t tile_height = field<uint32_t>(handle, TIFFTAG_TILELENGTH);
  const int64_t tile_width = field<uint32_t>(handle, TIFFTAG_TILEWIDTH);
  constexpr int64_t kLargestOverhangingTile = int64_t{4096} * 4096;
  const int64_t tile_pixels = checked_multiply(tile_height, tile_width);
  if (tile_pixels == 0 ||
      tile_pixels >
          std::max(2 * std::min(size.height, tile_height) * size.width, kLargestOverhangingTile)) {
    reject("tiles of {}x{} do not suit the image", tile_width, tile_height);
  }
  const int64_t top = next_row_;
  const int64_t rows = std::min(tile_height, size.height - top);
  next_row_ += rows;
  Tensor pixels({DType::UInt8, {rows, size.width, bands, sample_bytes}});
  Tensor tile({DType::UInt8, {tile_height, tile_width, 1, sample_bytes}});
  for_each_index(whole_box({bands, ceil_divide(size.width, tile_width)}), [&](const Index& at) {
    const int64_t left = at[1] * tile_width;
    const uint32_t number = TIFFComputeTile(handle, left, top, 0, at[0]);
    if (TIFFReadEncodedTile(handle, number, tile.data(), tile.size()) != tile.size()) {
      cursor_.rethrow();
      reject("the image is damaged or cut short (at tile {})", number);
    }
    View part = View::row_major(pixels.type());
    const int64_t offset = part.offset_of({0, left, at[0], 0});
    part.region = whole_box({rows, std::min(tile_width, size.width - left), 1, sample_bytes});
    copy_elements(View::row_major(tile.type()), tile.data(), part, pixels.data() + offset);
  });
  return pixels;
}

}  // namespace convserve
