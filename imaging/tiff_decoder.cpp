#include "imaging/tiff_decoder.h"

#include <tiffio.h>

#include <algorithm>
#include <map>

#include "graph/copy.h"
#include "imaging/gdal/module.h"
#include "imaging/page_layout.h"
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

// Keeps one plane open at a time.
class StackDecoder : public Decoder {
 public:
  StackDecoder(ImageFile file, std::shared_ptr<TiffFile> tiff, PageLayout layout,
               DecodeOptions options)
      : file_(std::move(file)),
        tiff_(std::move(tiff)),
        layout_(std::move(layout)),
        options_(std::move(options)),
        plane_(open_plane(0)) {
    header = plane_->header;
    options_.reads_crs = false;
  }

  DecodedRows read(const Box& crop) override { return plane_->read(crop); }

  void go_to_plane(int64_t plane) override {
    plane_.reset();
    plane_ = with_context(text("plane {}", plane), [&] { return open_plane(plane); });
    const ImageHeader& other = plane_->header;
    if (other.size != header.size || other.format != header.format) {
      reject(
          "plane {} differs from the first in its size or its samples; choose one with `page` in "
          "image.pbtxt",
          plane);
    }
    if (other.block == header.block) return;
    options_.limit.require({other.block.height, std::max(other.block.width, other.size.width)},
                           other.format.channels, "so many of its rows are decoded at once");
  }

 private:
  std::unique_ptr<Decoder> open_plane(int64_t plane) const {
    const int64_t count = layout_.pages_per_plane();
    const auto first = layout_.pages.begin() + (plane * count);
    if (count == 1) return open_page(file_, tiff_, *first, options_);
    return std::make_unique<PagesDecoder>(file_, tiff_, Index(first, first + count), options_);
  }

  ImageFile file_;
  std::shared_ptr<TiffFile> tiff_;
  PageLayout layout_;
  DecodeOptions options_;
  std::unique_ptr<Decoder> plane_;
};

PageLayout as_plain_pages(TiffFile& tiff) {
  PageLayout layout{.pages = tiff.full_pages()};
  layout.stack.depths = std::ssize(layout.pages);
  require_few_planes(layout.stack.depths);
  return layout;
}

// Converters copy the description with only the first page, and that page is then the image. Any
// other file that lacks pages has lost data, or is an ImageJ file too large to list them.
void require_only_one_page(TiffFile& tiff, const PageLayout& layout, int64_t file_bytes) {
  const TiffDirectory first = tiff.levels(0)[0];
  const int64_t page_bytes =
      element_count({first.size.height, first.size.width, first.channels, first.bits}) / 8;
  const size_t listed = tiff.full_pages().size();
  const int64_t planes_bytes = checked_multiply(page_bytes, std::ssize(layout.pages));
  const bool holds_more = first.compression == COMPRESSION_NONE && !first.is_tiled &&
                          file_bytes > std::min(planes_bytes, (2 * page_bytes) + (1 << 16));
  if (listed == 1 && (!holds_more || layout.stack.planes() == 1)) return;
  reject(
      "its description names {} pages, but it lists {}; it is cut short, or must be saved again as "
      "OME-TIFF",
      layout.pages.size(), listed);
}

}  // namespace

std::unique_ptr<Decoder> open_tiff(const ImageFile& file, const DecodeOptions& options,
                                   const SpillFolder& spill_folder) {
  expect_to_read_again(*file.bytes);
  const auto tiff = std::make_shared<TiffFile>(file.bytes);
  const TiffFile::Summary& summary = tiff->summary();
  if (summary.is_slide) return open_slide(file.bytes, options.level, spill_folder);

  const std::optional<PageLayout> described =
      PageLayout::of(summary.description, summary.size, summary.channels, summary.per_unit);
  PageLayout layout = described ? *described : as_plain_pages(*tiff);
  const auto lacks_any_of = [&](int64_t count) {
    return !std::ranges::all_of(std::span(layout.pages).first(count),
                                std::bind_front(&TiffFile::has_full_page, tiff));
  };
  const bool lacks_channels = described && lacks_any_of(layout.pages_per_plane());
  const bool lacks_pages = described && options.page != 0 && lacks_any_of(std::ssize(layout.pages));
  if (lacks_pages) require_only_one_page(*tiff, layout, file.bytes->size());
  if (lacks_channels || lacks_pages) layout = {.pages = {0}, .spacing = layout.spacing};

  // A microscope's colour table only says how to display the stack.
  DecodeOptions of_planes = options;
  if (layout.stack.is_described && layout.stack.planes() > 1 && summary.channels == 1) {
    of_planes.is_raw = true;
    of_planes.model_channels = kDynamic;
  }
  auto decoder = std::make_unique<StackDecoder>(file, tiff, layout, of_planes);
  ImageHeader& header = decoder->header;
  const bool has_channel_pages = layout.pages_per_plane() > 1;
  ImageMetadata metadata = summary.metadata;
  metadata.georeferencing = std::move(header.metadata.georeferencing);
  metadata.extra_channel_is_alpha = metadata.extra_channel_is_alpha && !has_channel_pages;
  metadata.stack = layout.stack;
  metadata.spacing = layout.spacing;
  header.metadata = std::move(metadata);
  if (has_channel_pages)
    header.remarks.push_back(text("{} pages as channels", layout.pages_per_plane()));
  if (lacks_channels) {
    header.remarks.emplace_back("only the first of the channels that its description names");
    if (header.format.colour == ColourModel::Grey) header.format.colour = ColourModel::Multichannel;
  } else if (lacks_pages) {
    header.remarks.emplace_back("only the first of the pages that its description names");
  }
  if (layout.has_more) header.remarks.emplace_back("only part of the data set that it describes");
  return decoder;
}

}  // namespace convserve
