#include "imaging/libvips.h"

#include <cstring>
#include <mutex>

#include "graph/error.h"
#include "graph/text.h"
#include "imaging/codec.h"

namespace convserve {
namespace {

void ignore_log(const char* /*domain*/, GLogLevelFlags /*level*/, const char* /*message*/,
                void* /*data*/) {}

}  // namespace

void start_libvips() {
  static std::once_flag once;
  std::call_once(once, [] {
    // A client's odd but readable file is not the server's log's business.
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_log, nullptr);
    if (VIPS_INIT("convserve") != 0) fail(Code::Internal, "libvips did not start");
    // Every other loader is parsing code that a request should not be able to reach.
    vips_operation_block_set("VipsForeignLoad", TRUE);
    for (const char* loader : {"VipsForeignLoadJpegSource", "VipsForeignLoadPngSource",
                               "VipsForeignLoadWebpSource", "VipsForeignLoadTiffSource"}) {
      vips_operation_block_set(loader, FALSE);
    }
    // Its cache would keep one request's pixels for the next, and its threads would compete with
    // the compute threads.
    vips_cache_set_max(0);
    vips_concurrency_set(1);
  });
}

std::string take_library_error() {
  char* copy = vips_error_buffer_copy();
  const std::string log = copy;
  g_free(copy);
  return as_utf8(log.substr(0, log.find('\n')));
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

vips::VImage RowFeed::image(ImageSize size, int64_t bands, VipsBandFormat format,
                            VipsInterpretation space) {
  vips::VImage result(vips_image_new());
  vips_image_init_fields(result.get_image(), static_cast<int>(size.width),
                         static_cast<int>(size.height), static_cast<int>(bands), format,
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
