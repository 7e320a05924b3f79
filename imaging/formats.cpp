#include "imaging/formats.h"

#include <algorithm>
#include <array>

#include "imaging/bitmap_decoder.h"
#include "imaging/file_cursor.h"
#include "imaging/gdal/module.h"
#include "imaging/gzip.h"
#include "imaging/nifti_decoder.h"
#include "imaging/nifti_header.h"
#include "imaging/photograph_decoder.h"
#include "imaging/reversed_volume.h"
#include "imaging/tiff_decoder.h"
#include "imaging/zarr_decoder.h"

namespace convserve {
namespace {

// By its signature alone, so that a damaged TIFF is still reported as one.
bool is_tiff(ByteBuffer& file) {
  using namespace std::string_view_literals;
  return std::ranges::contains(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                               start_of(file, 4));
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

std::unique_ptr<Decoder> open_as_stored(const ImageFile& file, const DecodeOptions& options,
                                        const SpillFolder& spill_folder) {
  if (file.open_in_store) return open_zarr(file.open_in_store, options);
  if (is_tiff(*file.bytes)) return open_tiff(file, options, spill_folder);
  if (const PhotographFormat* format = find_photograph_format(file.bytes)) {
    return open_picture(file, *format, options);
  }
  if (is_nifti(*file.bytes)) return open_nifti(file.bytes, options, spill_folder);
  if (start_of(*file.bytes, 2) != "BM") {
    reject(
        "these {} bytes are not a JPEG, PNG, TIFF, WebP, GIF, BMP, JPEG 2000, HEIC, AVIF or NIfTI "
        "file",
        file.bytes->size());
  }
  return open_bitmap(file, options);
}

}  // namespace

std::string encoding_to_suit(ByteBuffer& file) {
  if (is_tiff(file)) return "tiff";
  if (is_gzip(file)) return "nifti_gz";
  return NiftiHeader::starts(start_of(file, 4)) ? "nifti" : "png";
}

std::unique_ptr<Decoder> open_decoder(const ImageFile& file, const DecodeOptions& options,
                                      const SpillFolder& spill_folder) {
  std::unique_ptr<Decoder> decoder = open_as_stored(file, options, spill_folder);
  if (!options.reverses_axes) return decoder;
  options.limit.require(decoder->header.size, decoder->header.format.channels,
                        "its planes are decoded whole");
  return with_reversed_axes(std::move(decoder), spill_folder);
}

}  // namespace convserve
