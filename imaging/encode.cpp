#include "imaging/encode.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "imaging/file_target.h"
#include "imaging/gdal/module.h"
#include "imaging/indexed_png.h"
#include "imaging/libvips.h"
#include "imaging/nifti_writer.h"
#include "imaging/zarr_writer.h"

namespace convserve {
namespace {

using vips::VImage;

// `file` must outlive it.
vips::VTarget as_library_target(FileTarget& file) {
  VipsTargetCustom* custom = vips_target_custom_new();
  const auto write = +[](VipsTargetCustom*, const char* from, gint64 count,
                         FileTarget* target) -> gint64 { return target->write(from, count); };
  g_signal_connect(custom, "write", G_CALLBACK(write), &file);
  return vips::VTarget(VIPS_TARGET(custom));
}

VImage as_library_image(const TensorType& pixels, RowFeed& feed) {
  const Shape& shape = pixels.shape;
  const bool is_deep = pixels.dtype == DType::UInt16;
  const VipsBandFormat format = is_deep ? VIPS_FORMAT_USHORT : VIPS_FORMAT_UCHAR;
  VipsInterpretation space = is_deep ? VIPS_INTERPRETATION_RGB16 : VIPS_INTERPRETATION_sRGB;
  if (shape[2] <= 2) space = is_deep ? VIPS_INTERPRETATION_GREY16 : VIPS_INTERPRETATION_B_W;

  return feed.image({shape[0], shape[1]}, shape[2], format, space);
}

}  // namespace

Encoding parse_encoding(std::string_view name) {
  if (name == "png") return Encoding::Png;
  if (name == "jpeg") return Encoding::Jpeg;
  if (name == "tiff") return Encoding::Tiff;
  if (name == "nifti") return Encoding::Nifti;
  if (name == "nifti_gz") return Encoding::NiftiGzip;
  if (name == "zarr") return Encoding::Zarr;
  if (name == "zarr2") return Encoding::Zarr2;
  reject("the encoding must be png, jpeg, tiff, nifti, nifti_gz, zarr or zarr2, not {}",
         in_quotes(name));
}

void require_encodable(const ImageFormat& format) {
  const Shape& shape = format.pixels.shape;
  const Encoding encoding = format.encoding;
  const int64_t longest = encoding == Encoding::Jpeg ? 65500 : VIPS_MAX_COORD;
  if (format.bytes() == 0 || std::max(shape[0], shape[1]) > longest || shape[2] > 65535) {
    reject("this encoding cannot hold {}x{} pixels of {} bands", shape[1], shape[0], shape[2]);
  }
  if (encoding == Encoding::Jpeg && shape[2] != 1 && shape[2] != 3) {
    reject("JPEG holds 1 or 3 bands, not {}; use png or tiff, or ask for argmax", shape[2]);
  }
  if (encoding == Encoding::Png && shape[2] > 4) {
    reject("PNG holds at most 4 bands, not {}; use tiff, or ask for argmax", shape[2]);
  }
  const bool is_flat = encoding == Encoding::Png || encoding == Encoding::Jpeg;
  if (!is_picture(encoding) && !is_zarr(encoding) &&
      std::max(std::ranges::max(shape), format.pages) > INT16_MAX) {
    reject("NIfTI holds {} positions on an axis; use zarr or tiff", INT16_MAX);
  }
  if (is_flat && format.pixels.dtype == DType::Float32) {
    reject("RAW values can be written only as tiff, or with a bit_depth");
  }
  if (encoding != Encoding::Tiff && format.is_pyramid) reject("only tiff holds a pyramid");
  if (format.has_palette && encoding == Encoding::Png && format.pixels.dtype != DType::UInt8) {
    reject("a PNG's palette holds 256 classes; use tiff");
  }
  if (format.pages > 1 && (is_flat || format.is_pyramid)) {
    reject(
        "a volume of {} slices needs a tiff without a pyramid, nifti, zarr or a tensor; `page` in "
        "image.pbtxt picks one of a stack's",
        format.pages);
  }
}

void encode_image(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                  const FileWriter& write) {
  require_encodable(format);
  if (format.encoding == Encoding::Tiff) {
    gdal::module().write_tiff(format, next_rows, write);
    return;
  }
  if (!is_picture(format.encoding)) {
    (is_zarr(format.encoding) ? write_zarr : write_nifti)(format, next_rows, write);
    return;
  }
  if (format.has_palette) {
    write_indexed_png(format, next_rows, write);
    return;
  }
  start_libvips();
  RowFeed feed(next_rows);
  FileTarget file(write);
  bool has_failed = false;
  try {
    const VImage image = with_metadata(as_library_image(format.pixels, feed), format.metadata);
    // libvips writes a JPEG's resolution only as EXIF data.
    const bool has_exif = !format.metadata.exif.empty() ||
                          (format.encoding == Encoding::Jpeg && format.metadata.resolution);
    const int exif = has_exif ? VIPS_FOREIGN_KEEP_EXIF : 0;
    vips::VOption* options = VImage::option()->set("keep", VIPS_FOREIGN_KEEP_ICC | exif);
    if (format.encoding == Encoding::Png) {
      image.pngsave_target(as_library_target(file), options->set("compression", kPngCompression));
    } else {
      image.jpegsave_target(as_library_target(file), options->set("Q", format.quality));
    }
  } catch (const vips::VError&) {
    has_failed = true;
  }
  feed.rethrow();
  file.rethrow();
  if (has_failed) fail(Code::Internal, "libvips could not encode the image");
  file.flush();
}

}  // namespace convserve
