#include "imaging/indexed_png.h"

#include <png.h>

#include <algorithm>

#include "imaging/file_target.h"
#include "imaging/palette.h"

namespace convserve {
namespace {

constexpr int kEntries = 256;

struct PngHandles {
  // libpng lets its error handler throw.
  png_structp png = png_create_write_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* message) { fail(Code::Internal, "libpng: {}", message); },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);

  ~PngHandles() { png_destroy_write_struct(&png, &info); }
};

void describe(const PngHandles& handles, const ImageFormat& format) {
  png_set_user_limits(handles.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_set_IHDR(handles.png, handles.info, format.pixels.shape[1], format.pixels.shape[0], 8,
               PNG_COLOR_TYPE_PALETTE, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  std::array<png_color, kEntries> colours{};
  for (int i = 0; i < kEntries; ++i) {
    const auto [red, green, blue] = colour_of_class(i);
    colours[i] = {red, green, blue};
  }
  png_set_PLTE(handles.png, handles.info, colours.data(), kEntries);
  if (format.declares_no_data || format.has_spare_no_data_value()) {
    std::array<png_byte, kEntries> opacities{};
    std::fill_n(opacities.begin(), kEntries - 1, UINT8_MAX);
    png_set_tRNS(handles.png, handles.info, opacities.data(), kEntries, nullptr);
  }
  if (const std::optional<Resolution>& resolution = format.metadata.resolution) {
    const auto per_metre = [](double per_millimetre) {
      return std::lround(std::min<double>(per_millimetre * 1000, PNG_UINT_31_MAX));
    };
    png_set_pHYs(handles.png, handles.info, per_metre(resolution->across),
                 per_metre(resolution->down), PNG_RESOLUTION_METER);
  }
}

}  // namespace

void write_indexed_png(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                       const FileWriter& write) {
  FileTarget file(write);
  const PngHandles handles;
  if (handles.info == nullptr) throw std::bad_alloc();
  png_set_write_fn(
      handles.png, &file,
      [](png_structp png, png_bytep bytes, size_t count) {
        static_cast<FileTarget*>(png_get_io_ptr(png))->write(bytes, static_cast<int64_t>(count));
      },
      [](png_structp) {});
  png_set_compression_level(handles.png, kPngCompression);
  describe(handles, format);
  png_write_info(handles.png, handles.info);
  const Shape& shape = format.pixels.shape;
  for (int64_t done = 0; done < shape[0];) {
    const Tensor rows = next_rows();
    for (int64_t y = 0; y < rows.shape()[0]; ++y, ++done)
      png_write_row(handles.png, &rows.elements<uint8_t>()[y * shape[1]]);
    file.rethrow();
  }
  png_write_end(handles.png, nullptr);
  file.rethrow();
  file.flush();
}

}  // namespace convserve
