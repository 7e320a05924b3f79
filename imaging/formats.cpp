#include "imaging/formats.h"

#include <algorithm>
#include <array>

#include "imaging/bitmap_decoder.h"
#include "imaging/gdal/module.h"
#include "imaging/photograph_decoder.h"
#include "imaging/tiff_decoder.h"

namespace convserve {
namespace {

std::string start_of(ByteBuffer& file, int64_t length) {
  std::string start(std::min(file.size(), length), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

// libvips reads a photograph. GDAL takes over where it would lose something: a place on the map or
// a mask from a sidecar, or the values under a colour table.
std::unique_ptr<Decoder> open_picture(const ImageFile& file, const PhotographFormat& format,
                                      const DecodeOptions& options) {
  require_level({}, options.level);
  std::unique_ptr<PhotographDecoder> photograph = open_photograph(file.bytes, format);
  if (&format == &kJpeg2000 && options.reads_crs) {
    photograph->header.metadata.georeferencing = gdal::module().read_jp2_georeferencing(file);
  }
  const bool needs_indices = photograph->has_palette() && options.takes_indices();
  const bool has_sidecars = !file.sidecars().empty();
  if (format.gdal_driver == nullptr || (!needs_indices && !has_sidecars)) return photograph;

  expect_to_read_again(*file.bytes);
  std::unique_ptr<Decoder> raster =
      gdal::module().open(has_sidecars ? file : ImageFile{file.bytes}, format.gdal_driver, options);
  ImageHeader& header = raster->header;
  const bool is_placed = !header.metadata.georeferencing.empty();
  const bool is_masked = header.holes == Holes::Declared && !photograph->has_alpha();
  if (!needs_indices && !is_placed && !is_masked) return photograph;
  photograph->header.metadata.georeferencing = header.metadata.georeferencing;
  header.metadata = photograph->header.metadata;
  header.reason_to_hold_all = photograph->header.reason_to_hold_all;
  header.copies_held = photograph->header.copies_held;
  if (!is_placed) header.orientation = photograph->header.orientation;
  return raster;
}

}  // namespace

bool is_tiff(ByteBuffer& file) {
  using namespace std::string_view_literals;
  return std::ranges::contains(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                               start_of(file, 4));
}

std::unique_ptr<Decoder> open_decoder(const ImageFile& file, const DecodeOptions& options,
                                      const SpillFolder& spill_folder) {
  if (is_tiff(*file.bytes)) return open_tiff(file, options, spill_folder);
  if (const PhotographFormat* format = find_photograph_format(file.bytes)) {
    return open_picture(file, *format, options);
  }
  if (start_of(*file.bytes, 2) != "BM") {
    reject("these {} bytes are not a JPEG, PNG, TIFF, WebP, GIF, BMP, JPEG 2000, HEIC or AVIF file",
           file.bytes->size());
  }
  return open_bitmap(file, options);
}

}  // namespace convserve
