#include "imaging/planar_tiff.h"

#include <tiffio.h>

#include <algorithm>
#include <cstring>

#include "graph/error.h"
#include "graph/shape.h"

namespace convserve {
namespace {

struct MemoryFile {
  std::string_view bytes;
  toff_t position = 0;

  static MemoryFile& of(thandle_t handle) { return *static_cast<MemoryFile*>(handle); }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    MemoryFile& file = of(handle);
    if (file.position >= file.bytes.size()) return 0;
    const size_t copied = file.bytes.copy(static_cast<char*>(to), count, file.position);
    file.position += copied;
    return static_cast<tmsize_t>(copied);
  }
  static tmsize_t write(thandle_t /*handle*/, void* /*from*/, tmsize_t /*count*/) { return -1; }
  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    if (whence == SEEK_CUR) offset += of(handle).position;
    if (whence == SEEK_END) offset += size(handle);
    return of(handle).position = offset;
  }
  static int close(thandle_t /*handle*/) { return 0; }
  static toff_t size(thandle_t handle) { return of(handle).bytes.size(); }
};

// Failures show in return values, and libvips' own handlers would add them to its error log.
int stay_quiet(TIFF* /*file*/, void* /*data*/, const char* /*module*/, const char* /*format*/,
               va_list /*values*/) {
  return 1;
}

std::shared_ptr<TIFF> open_in_memory(std::string_view bytes) {
  const std::shared_ptr<TIFFOpenOptions> options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), stay_quiet, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), stay_quiet, nullptr);
  const auto file = std::make_shared<MemoryFile>(bytes);
  TIFF* opened = TIFFClientOpenExt("request", "rm", file.get(), MemoryFile::read, MemoryFile::write,
                                   MemoryFile::seek, MemoryFile::close, MemoryFile::size, nullptr,
                                   nullptr, options.get());
  if (opened == nullptr) return nullptr;
  return {opened, [file](TIFF* held) { TIFFClose(held); }};
}

template <class T>
T field(TIFF* file, uint32_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

}  // namespace

std::unique_ptr<PlanarTiff> PlanarTiff::open(std::string_view file) {
  auto result = std::make_unique<PlanarTiff>();
  result->handle_ = open_in_memory(file);
  TIFF* handle = result->handle_.get();
  if (handle == nullptr || TIFFIsTiled(handle) == 0 ||
      field<uint16_t>(handle, TIFFTAG_PLANARCONFIG) != PLANARCONFIG_SEPARATE) {
    return nullptr;
  }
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
  result->size = {field<uint32_t>(handle, TIFFTAG_IMAGELENGTH),
                  field<uint32_t>(handle, TIFFTAG_IMAGEWIDTH)};
  result->bands = field<uint16_t>(handle, TIFFTAG_SAMPLESPERPIXEL);
  result->sample_bytes = bits / 8;
  if (format != SAMPLEFORMAT_UINT)
    result->samples = is_floating ? Samples::Floating : Samples::Signed;
  result->orientation = field<uint16_t>(handle, TIFFTAG_ORIENTATION);
  result->is_cmyk = colours == PHOTOMETRIC_SEPARATED && result->bands >= 4;
  return result;
}

std::string PlanarTiff::read_pixels() const {
  TIFF* handle = handle_.get();
  const int64_t tile_height = field<uint32_t>(handle, TIFFTAG_TILELENGTH);
  const int64_t tile_width = field<uint32_t>(handle, TIFFTAG_TILEWIDTH);
  constexpr int64_t kLargestOverhangingTile = int64_t{4096} * 4096;
  const int64_t tile_pixels = checked_multiply(tile_height, tile_width);
  if (tile_pixels == 0 ||
      tile_pixels > std::max(2 * size.height * size.width, kLargestOverhangingTile)) {
    reject("tiles of {}x{} do not suit the image", tile_width, tile_height);
  }
  std::string pixels(element_count({size.height, size.width, bands, sample_bytes}), '\0');
  std::string tile(tile_pixels * sample_bytes, '\0');
  const Shape grid = {bands, ceil_divide(size.height, tile_height),
                      ceil_divide(size.width, tile_width)};
  for_each_index(whole_box(grid), [&](const Index& at) {
    const int64_t top = at[1] * tile_height;
    const int64_t left = at[2] * tile_width;
    const uint32_t number = TIFFComputeTile(handle, left, top, 0, at[0]);
    if (TIFFReadEncodedTile(handle, number, tile.data(), std::ssize(tile)) != std::ssize(tile)) {
      reject("the image is damaged or cut short (at tile {})", number);
    }
    for (int64_t y = 0; y < std::min(tile_height, size.height - top); ++y) {
      for (int64_t x = 0; x < std::min(tile_width, size.width - left); ++x) {
        const int64_t sample = ((((top + y) * size.width) + left + x) * bands) + at[0];
        std::memcpy(&pixels[sample * sample_bytes], &tile[((y * tile_width) + x) * sample_bytes],
                    sample_bytes);
      }
    }
  });
  return pixels;
}

}  // namespace convserve
