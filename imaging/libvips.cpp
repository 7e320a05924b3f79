#include "imaging/libvips.h"

#include <dlfcn.h>
#include <fontconfig/fontconfig.h>
#include <gmodule.h>

#include <cstring>
#include <filesystem>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "imaging/encode.h"

namespace convserve {
namespace {

void ignore_log(const char* /*domain*/, GLogLevelFlags /*level*/, const char* /*message*/,
                void* /*data*/) {}

std::filesystem::path library_folder() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(vips_init), &library) == 0) return {};
  return std::filesystem::path(library.dli_fname).parent_path();
}

// An installed program has its modules beside libvips, where libvips does not look.
void load_bundled_module(const std::string& format) {
  if (vips_type_find("VipsOperation", (format + "load").c_str()) != 0) return;
  const std::filesystem::path module = library_folder() / ("vips-" + format + ".so");
  if (GModule* loaded = g_module_open(module.c_str(), G_MODULE_BIND_LAZY))
    g_module_make_resident(loaded);
}

// It has a font there too, since a container may have none, and a list of where others may be.
bool use_bundled_fonts() {
  const std::filesystem::path list = library_folder() / "fonts.conf";
  if (!std::filesystem::exists(list)) return false;
  FcConfig* config = FcConfigCreate();
  return FcConfigParseAndLoad(config, reinterpret_cast<const FcChar8*>(list.c_str()), FcTrue) !=
             0 &&
         FcConfigSetCurrent(config) != 0;
}

std::string blob_of(const vips::VImage& image, const char* name) {
  if (image.get_typeof(name) != VIPS_TYPE_BLOB) return "";
  size_t length = 0;
  const void* data = image.get_blob(name, &length);
  return {static_cast<const char*>(data), length};
}

void set_blob(const vips::VImage& image, const char* name, const std::string& bytes) {
  if (!bytes.empty()) vips_image_set_blob_copy(image.get_image(), name, bytes.data(), bytes.size());
}

std::vector<std::string> exif_field_names(const vips::VImage& image) {
  std::vector<std::string> found;
  const std::shared_ptr<char*> names(vips_image_get_fields(image.get_image()), g_strfreev);
  for (char** name = names.get(); *name != nullptr; ++name) {
    if (std::string_view(*name).starts_with("exif-ifd")) found.emplace_back(*name);
  }
  return found;
}

}  // namespace

void start_libvips() {
  static std::once_flag once;
  std::call_once(once, [] {
    // A client's odd but readable file is not the server's log's business.
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_log, nullptr);
    if (VIPS_INIT("convserve") != 0) fail(Code::Internal, "libvips did not start");
    vips_error_freeze();
    load_bundled_module("heif");
    load_bundled_module("openslide");
    // Every other loader is parsing code that a request should not be able to reach.
    vips_operation_block_set("VipsForeignLoad", TRUE);
    for (const char* loader :
         {"VipsForeignLoadJpegSource", "VipsForeignLoadPngSource", "VipsForeignLoadWebpSource",
          "VipsForeignLoadNsgifSource", "VipsForeignLoadJp2kSource", "VipsForeignLoadHeifSource",
          "VipsForeignLoadOpenslideFile"}) {
      vips_operation_block_set(loader, FALSE);
    }
    // Its cache would keep one request's pixels for the next, and its threads would compete with
    // the compute threads.
    vips_cache_set_max(0);
    vips_concurrency_set(1);
  });
}

Tensor render_text(const std::string& words, int64_t size, int64_t margin) {
  start_libvips();
  [[maybe_unused]] static const bool has_own_fonts = use_bundled_fonts();
  const std::shared_ptr<char> markup(g_markup_escape_text(printable(words).c_str(), -1), g_free);
  const std::string font = text("DejaVu Sans {}", size);
  try {
    // The bar gives every caption one height, and is cut off again.
    const auto render = [&](const std::string& start) {
      return vips::VImage::text(("|" + start).c_str(),
                                vips::VImage::option()->set("font", font.c_str()));
    };
    const int bar = render("").width();
    const vips::VImage ink = render(text(" {}", markup.get()));
    const auto edge = static_cast<int>(margin);
    const vips::VImage framed =
        ink.embed(-bar, edge / 2, ink.width() - bar + (2 * edge), ink.height() + edge);
    Tensor result({DType::UInt8, {framed.height(), framed.width()}});
    copy_crop(framed, whole_box(result.shape()), result.data());
    return result;
  } catch (const vips::VError&) {
    fail(Code::Internal, "libvips could not draw the text {}", in_quotes(words));
  }
}

PixelFormat pixel_format_of(const vips::VImage& image) {
  const bool has_alpha = image.has_alpha();
  const int colours = image.bands() - (has_alpha ? 1 : 0);
  PixelFormat format{.dtype = DType::Float32,
                     .channels = image.bands(),
                     .alpha = has_alpha ? Alpha::Straight : Alpha::None,
                     .white = vips_image_get_format_max(image.format())};
  if (image.format() == VIPS_FORMAT_UCHAR) format.dtype = DType::UInt8;
  if (image.format() == VIPS_FORMAT_USHORT) format.dtype = DType::UInt16;
  if (colours == 1) format.colour = ColourModel::Grey;
  if (colours == 3) format.colour = ColourModel::Rgb;
  if (colours == 4 && image.interpretation() == VIPS_INTERPRETATION_CMYK)
    format.colour = ColourModel::Cmyk;
  return format;
}

void copy_crop(const vips::VImage& image, const Box& crop, std::byte* target) {
  const vips::VRegion region = image.region();
  const auto left = static_cast<int>(crop[1].begin);
  const auto width = static_cast<int>(crop[1].size());
  const size_t length = width * VIPS_IMAGE_SIZEOF_PEL(image.get_image());
  for (auto top = static_cast<int>(crop[0].begin); top < crop[0].end; top += kRowsPerCall) {
    const auto count = static_cast<int>(std::min(kRowsPerCall, crop[0].end - top));
    region.prepare(left, top, width, count);
    for (int y = top; target != nullptr && y < top + count; ++y, target += length) {
      std::memcpy(target, region.addr(left, y), length);
    }
  }
}

ImageMetadata metadata_of(const vips::VImage& image) {
  ImageMetadata metadata{.icc_profile = blob_of(image, VIPS_META_ICC_NAME),
                         .exif = blob_of(image, VIPS_META_EXIF_NAME)};
  // 1 is what libvips gives when it knows none.
  if (image.xres() != 1 && image.xres() > 0 && image.yres() > 0)
    metadata.resolution = {image.xres(), image.yres()};
  for (const std::string& name : exif_field_names(image)) {
    // Directory 1 describes the thumbnail, which is not carried over.
    if (!name.starts_with("exif-ifd1")) metadata.exif_entries.insert(name);
  }
  return metadata;
}

vips::VImage with_metadata(const vips::VImage& image, const ImageMetadata& metadata) {
  constexpr double kFinest = 1e6;
  vips::VImage result = image.copy();
  set_blob(result, VIPS_META_ICC_NAME, metadata.icc_profile);
  set_blob(result, VIPS_META_EXIF_NAME, metadata.exif);
  // That has given the image a field for each entry, and libvips writes only those that keep one.
  for (const std::string& name : exif_field_names(result)) {
    if (!metadata.exif_entries.contains(name)) result.remove(name.c_str());
  }
  result.remove("jpeg-thumbnail-data");
  // Last, since the EXIF data has brought back the source's orientation and resolution.
  result.set(VIPS_META_ORIENTATION, 1);
  const Resolution resolution = metadata.resolution.value_or(Resolution{1, 1});
  return result.copy(vips::VImage::option()
                         ->set("xres", std::min(resolution.across, kFinest))
                         ->set("yres", std::min(resolution.down, kFinest)));
}

void RowFeed::fill(VipsRegion& region) {
  const VipsRect& area = region.valid;
  const size_t pixel = VIPS_IMAGE_SIZEOF_PEL(region.im);
  for (int y = area.top; y < area.top + area.height; ++y) {
    if (y < rows_.begin) fail(Code::Internal, "libvips went back to row {}", y);
    while (y >= rows_.end) {
      block_ = next_rows_();
      rows_ = {rows_.end, rows_.end + block_.shape()[0]};
    }
    const int64_t first = ((y - rows_.begin) * region.im->Xsize) + area.left;
    std::memcpy(VIPS_REGION_ADDR(&region, area.left, y), block_.data() + (first * pixel),
                area.width * pixel);
  }
}

vips::VImage RowFeed::image(ImageSize size, int64_t channels, VipsBandFormat format,
                            VipsInterpretation space) {
  vips::VImage result(vips_image_new());
  vips_image_init_fields(result.get_image(), static_cast<int>(size.width),
                         static_cast<int>(size.height), static_cast<int>(channels), format,
                         VIPS_CODING_NONE, space, 1, 1);
  const VipsGenerateFn generate = [](VipsRegion* region, void*, void* data, void*, gboolean*) {
    auto& feed = *static_cast<RowFeed*>(data);
    return static_cast<int>(feed.guard([&] {
      feed.fill(*region);
      return 0;
    }));
  };
  if (vips_image_pipelinev(result.get_image(), VIPS_DEMAND_STYLE_THINSTRIP, nullptr) != 0 ||
      vips_image_generate(result.get_image(), nullptr, generate, nullptr, this, nullptr) != 0) {
    throw vips::VError();
  }
  return result;
}

std::string codec_version() {
  return text("libvips {}.{}.{}", vips_version(0), vips_version(1), vips_version(2));
}

}  // namespace convserve
