#include "imaging/tiff_decoder.h"

#include <tiffio.h>

#include <algorithm>
#include <map>

#include "graph/copy.h"
#include "imaging/channel_pages.h"
#include "imaging/gdal/module.h"
#include "imaging/slide.h"
#include "imaging/tile_decoder.h"

namespace convserve {
namespace {

std::unique_ptr<Decoder> open_page(const ImageFile& file, const std::shared_ptr<TiffFile>& tiff,
                                   int64_t page, const DecodeOptions& options) {
  const std::vector<TiffDirectory> levels = tiff->levels(page);
  // GDAL may find more in a sidecar.
  const TiffDirectory& stored = levels[options.level < std::ssize(levels) ? options.level : 0];
  std::unique_ptr<Decoder> decoder = open_foreign_tiles(tiff, stored);
  if (decoder) {
    for (const TiffDirectory& level : levels) decoder->header.levels.push_back(level.size);
    require_level(decoder->header.levels, options.level);
    decoder->header.orientation = tiff->summary().orientation;
  } else if (TIFFIsCODECConfigured(stored.compression) == 0) {
    reject("the TIFF compression {} is not supported; save the file with Deflate or LZW",
           stored.compression);
  } else {
    decoder = gdal::module().open_tiff(file, {page, levels, tiff->summary().orientation}, options);
  }
  // GDAL reads a long strip a row at a time, but holds all of its compressed bytes.
  ImageSize& block = decoder->header.block;
  if (stored.is_tiled) {
    block = stored.block;
  } else if (stored.compression != COMPRESSION_NONE) {
    block.height = std::max(block.height, stored.block.height);
  }
  return decoder;
}

// Decodes only the pages that hold a channel which the model reads. The others are zeros.
class PagesDecoder : public Decoder {
 public:
  PagesDecoder(const ImageFile& file, const std::shared_ptr<TiffFile>& tiff,
               const std::vector<int64_t>& pages, const DecodeOptions& options) {
    // A colour table on a channel only says how to display it.
    const DecodeOptions of_a_page{.level = options.level, .is_raw = true};
    DecodeOptions of_the_first = of_a_page;
    of_the_first.reads_crs = options.reads_crs;
    header = open_page(file, tiff, pages[0], of_the_first)->header;
    const int64_t per_page = header.format.channels;
    for (int64_t channel = 0; channel < per_page * std::ssize(pages); ++channel) {
      const int64_t first = channel - (channel % per_page);
      if (!options.picks(channel) || decoders_.contains(first)) continue;
      decoders_[first] = open_page(file, tiff, pages[channel / per_page], of_a_page);
      const ImageHeader& other = decoders_[first]->header;
      if (other.size != header.size || other.format != header.format) {
        reject("channel {} differs from the first in its size or its samples", channel);
      }
      header.block = {std::max(header.block.height, other.block.height),
                      std::max(header.block.width, other.block.width)};
    }
    header.format.channels *= std::ssize(pages);
    header.format.colour = ColourModel::Multichannel;
    header.format.alpha = Alpha::None;
  }

  DecodedRows read(const Box& crop) override {
    Tensor pixels({header.format.dtype, {crop[0].size(), crop[1].size(), header.format.channels}});
    std::fill_n(pixels.data(), pixels.type().bytes(), std::byte{});
    Tensor valid({DType::UInt8, {crop[0].size(), crop[1].size(), 1}});
    const std::span<uint8_t> any = valid.elements<uint8_t>();
    std::ranges::fill(any, 0);
    bool may_have_holes = true;
    for (const auto& [first, decoder] : decoders_) {
      const DecodedRows page = decoder->read(crop);
      View part = View::row_major(pixels.type());
      part.region = whole_box(page.pixels.shape());
      copy_elements(View::row_major(page.pixels.type()), page.pixels.data(), part,
                    pixels.data() + (first * size_of(pixels.dtype())));
      may_have_holes = may_have_holes && page.valid;
      if (page.valid)
        std::ranges::transform(any, page.valid->elements<uint8_t>(), any.begin(), std::bit_or{});
    }
    return {pixels, may_have_holes ? std::optional(valid) : std::nullopt};
  }

 private:
  // By the first of their channels.
  std::map<int64_t, std::unique_ptr<Decoder>> decoders_;
};

}  // namespace

std::unique_ptr<Decoder> open_tiff(const ImageFile& file, const DecodeOptions& options,
                                   const SpillFolder& spill_folder) {
  expect_to_read_again(*file.bytes);
  const auto tiff = std::make_shared<TiffFile>(file.bytes);
  const TiffFile::Summary& summary = tiff->summary();
  if (summary.is_slide) return open_slide(file.bytes, options.level, spill_folder);

  const std::optional<ChannelPages> described =
      ChannelPages::of(summary.description, summary.channels);
  ChannelPages layout = described ? *described : ChannelPages{{0}, tiff->is_stack()};
  // Converters copy the description with only the first page, and a large ImageJ file lists no
  // other.
  const bool lacks_pages =
      described &&
      !std::ranges::all_of(layout.pages, std::bind_front(&TiffFile::has_full_page, tiff));
  if (lacks_pages) layout = {{0}};
  const bool has_channel_pages = layout.pages.size() > 1;
  std::unique_ptr<Decoder> decoder =
      has_channel_pages ? std::make_unique<PagesDecoder>(file, tiff, layout.pages, options)
                        : open_page(file, tiff, layout.pages[0], options);
  ImageHeader& header = decoder->header;
  ImageMetadata metadata = summary.metadata;
  metadata.georeferencing = std::move(header.metadata.georeferencing);
  metadata.extra_channel_is_alpha = metadata.extra_channel_is_alpha && !has_channel_pages;
  header.metadata = std::move(metadata);
  if (has_channel_pages)
    header.remarks.push_back(text("{} pages as channels", layout.pages.size()));
  if (lacks_pages) {
    header.remarks.emplace_back("only the first of the channels that its description names");
    if (header.format.colour == ColourModel::Grey) header.format.colour = ColourModel::Multichannel;
  }
  if (layout.has_more) {
    header.remarks.emplace_back(has_channel_pages ? "only the first depth and time"
                                                  : "only the first of its pages");
  }
  return decoder;
}

}  // namespace convserve
