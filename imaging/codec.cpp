#include "imaging/codec.h"

#include <vips/vips8>

#include <array>
#include <mutex>

#include "graph/error.h"
#include "graph/text.h"
#include "imaging/jpeg_check.h"
#include "imaging/planar_tiff.h"

namespace convserve {
namespace {

using vips::VImage;

void ignore_log(const char* /*domain*/, GLogLevelFlags /*level*/, const char* /*message*/,
                void* /*data*/) {}

void start_libvips() {
  static std::once_flag once;
  std::call_once(once, [] {
    // A client's odd but readable file is not the server's log's business.
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_log, nullptr);
    if (VIPS_INIT("convserve") != 0) fail(Code::Internal, "libvips did not start");
    // Every other loader is parsing code that a request should not be able to reach.
    vips_operation_block_set("VipsForeignLoad", TRUE);
    for (const char* loader : {"VipsForeignLoadJpegBuffer", "VipsForeignLoadPngBuffer",
                               "VipsForeignLoadWebpBuffer", "VipsForeignLoadTiffBuffer"}) {
      vips_operation_block_set(loader, FALSE);
    }
    // Its cache would keep one request's pixels for the next, and its threads would compete with
    // the compute threads.
    vips_cache_set_max(0);
    vips_concurrency_set(1);
  });
}

// libvips keeps one error log for all threads, with the cause on its first line.
std::string take_library_error() {
  char* copy = vips_error_buffer_copy();
  const std::string log = copy;
  g_free(copy);
  return as_utf8(log.substr(0, log.find('\n')));
}

[[noreturn]] void reject_damaged(const std::string& cause) {
  reject("the image is damaged or cut short ({})", cause);
}

enum class Format : uint8_t { Jpeg, Png, Webp, Tiff };

Format format_of(std::string_view file) {
  using namespace std::string_view_literals;
  if (file.starts_with("\xff\xd8")) return Format::Jpeg;
  if (file.starts_with("\x89PNG")) return Format::Png;
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP")
    return Format::Webp;
  for (const std::string_view magic : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (file.starts_with(magic)) return Format::Tiff;
  }
  reject("these {} bytes are not a JPEG, PNG, WebP or TIFF file", file.size());
}

void require_within_limit(ImageSize size, int64_t bands, int64_t max_pixels) {
  if (element_count({size.height, size.width, ceil_divide(bands, 4)}) > max_pixels) {
    fail(Code::ResourceExhausted,
         "the image has {}x{} pixels of {} bands, but --max-image-pixels is {}", size.width,
         size.height, bands, max_pixels);
  }
}

// Reads only the header.
VImage open(std::string_view file, VipsFailOn strictness, int64_t max_pixels) {
  constexpr std::array kLoaders = {VImage::jpegload_buffer, VImage::pngload_buffer,
                                   VImage::webpload_buffer, VImage::tiffload_buffer};
  const auto load = kLoaders[std::to_underlying(format_of(file))];
  const std::shared_ptr<VipsBlob> blob(vips_blob_new(nullptr, file.data(), file.size()),
                                       [](VipsBlob* held) { vips_area_unref(VIPS_AREA(held)); });
  VImage image =
      load(blob.get(),
           VImage::option()->set("fail_on", strictness)->set("access", VIPS_ACCESS_SEQUENTIAL));
  require_within_limit({image.height(), image.width()}, image.bands(), max_pixels);
  return image;
}

ColourModel colour_of(const VImage& image) {
  if (image.interpretation() == VIPS_INTERPRETATION_CMYK && image.bands() >= 4)
    return ColourModel::Cmyk;
  if (image.bands() <= 2) return ColourModel::Grey;
  return image.bands() <= 4 ? ColourModel::Rgb : ColourModel::Multiband;
}

double white_of(VipsBandFormat format) {
  if (vips_band_format_iscomplex(format) != 0) reject("complex samples are not supported");
  return vips_band_format_isint(format) != 0 ? vips_image_get_format_max(format) : 1;
}

Raster read_pixels(VImage image) {
  const VipsInterpretation space = image.interpretation();
  if (space == VIPS_INTERPRETATION_LAB || space == VIPS_INTERPRETATION_LABS ||
      space == VIPS_INTERPRETATION_LABQ || space == VIPS_INTERPRETATION_XYZ) {
    image = image.colourspace(VIPS_INTERPRETATION_sRGB);
  }
  Raster raster{.colour = colour_of(image), .white = white_of(image.format())};
  DType dtype = image.format() == VIPS_FORMAT_UCHAR ? DType::UInt8 : DType::UInt16;
  if (image.format() != VIPS_FORMAT_UCHAR && image.format() != VIPS_FORMAT_USHORT) {
    image = image.cast(VIPS_FORMAT_FLOAT);
    dtype = DType::Float32;
  }
  // The file can be read only from the top down, so it is turned after it is in memory.
  if (vips_image_get_orientation(image.get_image()) != 1) image = image.copy_memory().autorot();
  size_t size = 0;
  const std::shared_ptr<void> memory(image.write_to_memory(&size), g_free);
  raster.pixels =
      Tensor({dtype, {image.height(), image.width(), image.bands()}}, memory, memory.get());
  return raster;
}

// Nearly all files raise no warning, and only the others pay for a second look.
Raster read_jpeg(std::string_view file, int64_t max_pixels) {
  try {
    return read_pixels(open(file, VIPS_FAIL_ON_WARNING, max_pixels));
  } catch (const vips::VError&) {
    take_library_error();
  }
  const VImage image = open(file, VIPS_FAIL_ON_ERROR, max_pixels);
  if (const std::optional<std::string> loss = jpeg_data_loss(file)) reject_damaged(*loss);
  return read_pixels(image);
}

VipsBandFormat band_format_of(const PlanarTiff& file) {
  using enum PlanarTiff::Samples;
  if (file.samples == Floating)
    return file.sample_bytes == 4 ? VIPS_FORMAT_FLOAT : VIPS_FORMAT_DOUBLE;
  if (file.sample_bytes == 1) return file.samples == Signed ? VIPS_FORMAT_CHAR : VIPS_FORMAT_UCHAR;
  if (file.sample_bytes == 2)
    return file.samples == Signed ? VIPS_FORMAT_SHORT : VIPS_FORMAT_USHORT;
  return file.samples == Signed ? VIPS_FORMAT_INT : VIPS_FORMAT_UINT;
}

Raster read_planar_tiff(const PlanarTiff& file, int64_t max_pixels) {
  require_within_limit(file.size, file.bands, max_pixels);
  if (std::max(file.size.height, file.size.width) > VIPS_MAX_COORD)
    reject("a side of the image is too long");
  std::string pixels = file.read_pixels();
  VImage image =
      VImage::new_from_memory(pixels.data(), pixels.size(), static_cast<int>(file.size.width),
                              static_cast<int>(file.size.height), file.bands, band_format_of(file));
  if (file.is_cmyk)
    image = image.copy(VImage::option()->set("interpretation", VIPS_INTERPRETATION_CMYK));
  image.set(VIPS_META_ORIENTATION, file.orientation);
  return read_pixels(image);
}

VImage as_library_image(const Tensor& pixels) {
  const Shape& shape = pixels.shape();
  const bool is_deep = pixels.dtype() == DType::UInt16;
  VipsBandFormat format = is_deep ? VIPS_FORMAT_USHORT : VIPS_FORMAT_UCHAR;
  VipsInterpretation space = is_deep ? VIPS_INTERPRETATION_RGB16 : VIPS_INTERPRETATION_sRGB;
  if (shape[2] <= 2) space = is_deep ? VIPS_INTERPRETATION_GREY16 : VIPS_INTERPRETATION_B_W;
  if (pixels.dtype() == DType::Float32) format = VIPS_FORMAT_FLOAT;
  if (shape[2] > 4) space = VIPS_INTERPRETATION_MULTIBAND;
  return VImage::new_from_memory(const_cast<std::byte*>(pixels.data()), pixels.bytes().size(),
                                 static_cast<int>(shape[1]), static_cast<int>(shape[0]),
                                 static_cast<int>(shape[2]), format)
      .copy(VImage::option()->set("interpretation", space));
}

void require_encodable(const Tensor& pixels, Encoding encoding) {
  const Shape& shape = pixels.shape();
  const int64_t longest = encoding == Encoding::Jpeg ? 65500 : VIPS_MAX_COORD;
  if (pixels.size() == 0 || std::max({shape[0], shape[1]}) > longest || shape[2] > 65535) {
    reject("this encoding cannot hold {}x{} pixels of {} bands", shape[1], shape[0], shape[2]);
  }
  if (encoding == Encoding::Jpeg && shape[2] != 1 && shape[2] != 3) {
    reject("JPEG holds 1 or 3 bands, not {}; use png or tiff, or ask for argmax", shape[2]);
  }
  if (encoding == Encoding::Png && shape[2] > 4) {
    reject("PNG holds at most 4 bands, not {}; use tiff, or ask for argmax", shape[2]);
  }
  if (encoding != Encoding::Tiff && pixels.dtype() == DType::Float32) {
    reject("RAW values can be written only as tiff");
  }
}

}  // namespace

Raster decode_image(std::string_view file, int64_t max_pixels) {
  start_libvips();
  try {
    const Format format = format_of(file);
    if (format == Format::Jpeg) return read_jpeg(file, max_pixels);
    if (const auto planar = format == Format::Tiff ? PlanarTiff::open(file) : nullptr)
      return read_planar_tiff(*planar, max_pixels);
    return read_pixels(open(file, VIPS_FAIL_ON_ERROR, max_pixels));
  } catch (const vips::VError&) {
    reject_damaged(take_library_error());
  }
}

Encoding parse_encoding(std::string_view name) {
  if (name == "png") return Encoding::Png;
  if (name == "jpeg") return Encoding::Jpeg;
  if (name == "tiff") return Encoding::Tiff;
  reject("the encoding must be png, jpeg or tiff, not {}", in_quotes(name));
}

std::string encode_image(const Tensor& pixels, Encoding encoding, int quality) {
  require_encodable(pixels, encoding);
  start_libvips();
  try {
    const VImage image = as_library_image(pixels);
    vips::VOption* options = VImage::option()->set("keep", VIPS_FOREIGN_KEEP_NONE);
    VipsBlob* blob = nullptr;
    switch (encoding) {
      case Encoding::Png: blob = image.pngsave_buffer(options->set("compression", 3)); break;
      case Encoding::Jpeg: blob = image.jpegsave_buffer(options->set("Q", quality)); break;
      case Encoding::Tiff:
        blob = image.tiffsave_buffer(
            options->set("compression", VIPS_FOREIGN_TIFF_COMPRESSION_DEFLATE));
        break;
    }
    const std::shared_ptr<VipsArea> area(VIPS_AREA(blob), vips_area_unref);
    return {static_cast<const char*>(area->data), area->length};
  } catch (const vips::VError&) {
    fail(Code::Internal, "encoding failed ({})", take_library_error());
  }
}

std::string codec_version() {
  return text("libvips {}.{}.{}", vips_version(0), vips_version(1), vips_version(2));
}

}  // namespace convserve
