#include "imaging/gdal/raster_decoder.h"

#include <gdal_priv.h>
#include <tiff.h>

#include <algorithm>

#include "base/text.h"
#include "imaging/gdal/data_types.h"
#include "imaging/gdal/georeferencing.h"
#include "imaging/gdal/sandbox.h"
#include "imaging/gdal/shading.h"

namespace convserve::gdal {
namespace {

ImageSize size_of_band(GDALRasterBand& band) { return {band.GetYSize(), band.GetXSize()}; }

ImageSize block_of(GDALRasterBand& band) {
  int width = 0;
  int height = 0;
  band.GetBlockSize(&width, &height);
  return {height, width};
}

// Into samples that lie `pixel_bytes` apart.
bool read_band(GDALRasterBand& band, const Box& crop, DType dtype, std::byte* to,
               int64_t pixel_bytes) {
  const auto height = static_cast<int>(crop[0].size());
  const auto width = static_cast<int>(crop[1].size());
  return band.RasterIO(GF_Read, static_cast<int>(crop[1].begin), static_cast<int>(crop[0].begin),
                       width, height, to, width, height, data_type_of(dtype), pixel_bytes,
                       pixel_bytes * width, nullptr) == CE_None;
}

// Takes out of the block cache what holds no row below the crop.
void drop_blocks(GDALRasterBand& band, const Box& crop) {
  const auto [height, width] = block_of(band);
  const Box blocks = {{crop[0].begin / height, crop[0].end / height},
                      {crop[1].begin / width, ceil_divide(crop[1].end, width)}};
  for_each_index(blocks, [&](const Index& at) {
    band.FlushBlock(static_cast<int>(at[1]), static_cast<int>(at[0]));
  });
}

// GDAL decodes these through libtiff's conversion to RGBA.
bool is_converted_by_libtiff(const TiffDirectory& directory) {
  if (directory.photometric == PHOTOMETRIC_YCBCR) return directory.compression != COMPRESSION_JPEG;
  return !std::ranges::contains(
      Index{PHOTOMETRIC_MINISWHITE, PHOTOMETRIC_MINISBLACK, PHOTOMETRIC_RGB, PHOTOMETRIC_PALETTE,
            PHOTOMETRIC_SEPARATED, PHOTOMETRIC_MASK},
      directory.photometric);
}

// Holds one row of the file's blocks at a time, in GDAL's block cache.
class RasterDecoder : public Decoder {
 public:
  RasterDecoder(const ImageFile& file, const char* driver, const TiffPage* page,
                const DecodeOptions& options)
      : sandbox_(file, false), driver_(driver) {
    const Sandbox::Scope scope(sandbox_);
    GDALDataset& dataset = page != nullptr ? open_page(*page) : open(sandbox_.path());
    for (GDALRasterBand* band : dataset.GetBands()) bands_.push_back(band);
    header.metadata.georeferencing = georeferencing_of(dataset, options.reads_crs);
    // A PNG by itself is a picture, whose transparent pixels are not holes.
    const bool has_masks = page != nullptr || file.open_sidecar;
    header.alpha_marks_holes = has_masks;
    if (page == nullptr || page->number == 0) require_mask_sidecar_read(file, dataset);
    if (page != nullptr) take_tiff_colours(*page);
    shading_ = Shading(bands_, page != nullptr ? page->levels.data() : nullptr, options);
    header.format = shading_.format();
    if (page != nullptr) choose_level(*page, options.level, file.open_sidecar != nullptr);
    header.size = size_of_band(*bands_[0]);
    header.block.height = block_of(*bands_[0]).height;
    cached_ = bands_;
    if (has_masks) choose_masks(options);
    // What GDAL has said so far was of tags that it could do without.
    sandbox_.take_error();
  }

  DecodedRows read(const Box& crop) override {
    const Sandbox::Scope scope(sandbox_);
    const Shape shape = {crop[0].size(), crop[1].size(), std::ssize(bands_)};
    DecodedRows rows{Tensor({shading_.stored_dtype(), shape})};
    if (!masks_.empty()) rows.valid = Tensor({DType::UInt8, {shape[0], shape[1], 1}});
    const int64_t step = block_of(*bands_[0]).height;
    for (int64_t top = crop[0].begin; top < crop[0].end;) {
      const Box part = {{top, std::min(((top / step) + 1) * step, crop[0].end)}, crop[1]};
      const int64_t first = (top - crop[0].begin) * shape[1];
      std::byte* pixels = rows.pixels.data() + (first * pixel_bytes());
      read_pixels(part, pixels);
      if (rows.valid) {
        read_validity(part, pixels,
                      rows.valid->elements<uint8_t>().subspan(first, part[0].size() * shape[1]));
      }
      for (GDALRasterBand* band : cached_) drop_blocks(*band, part);
      top = part[0].end;
    }
    rows.pixels = shading_.apply(rows.pixels);
    return rows;
  }

 private:
  struct Mask {
    GDALRasterBand* band;
    // The channel whose own samples it masks, if it is not the whole image's.
    std::optional<int64_t> channel;
  };

  int64_t sample_bytes() const { return size_of(shading_.stored_dtype()); }
  int64_t pixel_bytes() const { return std::ssize(bands_) * sample_bytes(); }

  void require(bool succeeded) {
    const std::string error = sandbox_.take_error();
    if (!succeeded || !error.empty())
      reject_damaged(error.empty() ? "GDAL cannot read it as " + std::string(driver_) : error);
  }

  GDALDataset& open(const std::string& path) {
    const std::array<const char*, 2> drivers = {driver_, nullptr};
    GDALDataset* dataset =
        GDALDataset::Open(path.c_str(), GDAL_OF_RASTER | GDAL_OF_INTERNAL, drivers.data());
    if (dataset != nullptr) datasets_.emplace_back(dataset);
    if (dataset == nullptr || dataset->GetRasterCount() == 0) require(false);
    return *dataset;
  }

  // GDAL would go on without it, and take every pixel for valid.
  void require_mask_sidecar_read(const ImageFile& file, GDALDataset& dataset) const {
    if (!file.open_sidecar || !file.open_sidecar(file.name + ".msk")) return;
    if (CPLStringList(dataset.GetFileList()).FindString((sandbox_.path() + ".msk").c_str()) < 0)
      reject("the mask {} is damaged, or is not a TIFF", in_quotes(file.name + ".msk"));
  }

  // Inks are read as they are, since GDAL's conversion to RGB is not Pillow's.
  GDALDataset& open_directory(const TiffDirectory& directory, bool is_first) {
    // One long strip of each plane would be decoded from its start for every row.
    const CPLConfigOptionSetter split("GDAL_ENABLE_TIFF_SPLIT", directory.has_planes ? "NO" : "YES",
                                      false);
    return open((directory.photometric == PHOTOMETRIC_SEPARATED ? "GTIFF_RAW:" : "") +
                (is_first ? "" : text("GTIFF_DIR:off:{}:", directory.offset)) + sandbox_.path());
  }

  GDALDataset& open_page(const TiffPage& page) {
    return open_directory(page.levels[0], page.number == 0);
  }

  // GDAL ignores the orientation, and a grid is for the pixels as they are stored.
  void take_tiff_colours(const TiffPage& page) {
    const TiffDirectory& directory = page.levels[0];
    if (header.metadata.georeferencing.empty()) header.orientation = page.orientation;
    if (!is_converted_by_libtiff(directory)) return;
    if (bands_.size() < 3 || bands_[0]->GetColorInterpretation() != GCI_RedBand ||
        page.orientation != 1) {
      reject("a TIFF of photometric type {}, {} bits and orientation {} is not supported",
             directory.photometric, directory.bits, page.orientation);
    }
    if (directory.alpha == Alpha::None) bands_.resize(3);
  }

  void choose_level(const TiffPage& page, int64_t level, bool has_sidecars) {
    for (const TiffDirectory& directory : page.levels) header.levels.push_back(directory.size);
    const bool needs_overviews = page.levels.size() == 1 ? has_sidecars : level > 0;
    std::vector<ImageSize> overviews;
    for (int i = 0; needs_overviews && i < bands_[0]->GetOverviewCount(); ++i) {
      GDALRasterBand* overview = bands_[0]->GetOverview(i);
      overviews.push_back(overview != nullptr ? size_of_band(*overview) : ImageSize{});
      if (page.levels.size() == 1 && overview != nullptr) header.levels.push_back(overviews.back());
    }
    std::ranges::stable_sort(header.levels, std::greater{}, &ImageSize::width);
    require_level(header.levels, level);
    if (level == 0) return;
    // As an overview, a level has the image's no-data value and its own mask.
    const auto overview = std::ranges::find(overviews, header.levels[level]);
    GDALDataset* other =
        overview == overviews.end() ? &open_directory(page.levels[level], false) : nullptr;
    for (int i = 0; i < std::ssize(bands_); ++i) {
      bands_[i] = other != nullptr
                      ? other->GetRasterBand(i + 1)
                      : bands_[i]->GetOverview(static_cast<int>(overview - overviews.begin()));
      if (bands_[i] == nullptr) require(false);
    }
  }

  // Alpha is left to the caller, which knows whether the model reads it as data.
  void choose_masks(const DecodeOptions& options) {
    if (GDALDataset* dataset = bands_[0]->GetDataset()) {
      for (int i = static_cast<int>(bands_.size()); i < dataset->GetRasterCount(); ++i)
        cached_.push_back(dataset->GetRasterBand(i + 1));
    }
    const bool picks_colours =
        header.format.channels != std::ssize(bands_) || header.format.colour == ColourModel::Grey;
    for (int64_t i = 0; i < std::ssize(bands_); ++i) {
      const int flags = bands_[i]->GetMaskFlags();
      if (!picks_colours && !options.picks(i)) continue;
      if ((flags & (GMF_ALL_VALID | GMF_ALPHA)) != 0) {
        masks_.clear();
        break;
      }
      const bool is_shared = (flags & GMF_PER_DATASET) != 0;
      masks_.push_back({bands_[i]->GetMaskBand(), is_shared ? std::nullopt : std::optional(i)});
      cached_.push_back(masks_.back().band);
      if (is_shared) break;
    }
    if (GDALDataTypeIsFloating(bands_[0]->GetRasterDataType()) != 0) header.holes = Holes::WhereNan;
    if (!masks_.empty()) header.holes = Holes::Declared;
  }

  void read_pixels(const Box& crop, std::byte* pixels) {
    for (int64_t i = 0; i < std::ssize(bands_); ++i) {
      require(read_band(*bands_[i], crop, shading_.stored_dtype(), pixels + (i * sample_bytes()),
                        pixel_bytes()));
    }
  }

  // A pixel is valid if any channel is. Among signed and floating-point samples, a marker such as
  // -9999 is never a measurement, so it becomes 0 in a valid pixel too. Among unsigned ones, 0 and
  // 255 are also colours.
  void read_validity(const Box& crop, std::byte* pixels, std::span<uint8_t> valid) {
    const bool clears_samples = shading_.stored_dtype() == DType::Float32;
    std::ranges::fill(valid, 0);
    mask_.resize(valid.size());
    for (const auto& [band, channel] : masks_) {
      require(read_band(*band, crop, DType::UInt8, reinterpret_cast<std::byte*>(mask_.data()), 1));
      std::ranges::transform(valid, mask_, valid.begin(), std::bit_or{});
      if (!clears_samples && !std::ranges::contains(valid, 0)) return;
      if (!clears_samples || !channel) continue;
      auto* samples = reinterpret_cast<float*>(pixels) + *channel;
      for (size_t i = 0; i < mask_.size(); ++i) {
        if (mask_[i] == 0) samples[i * bands_.size()] = 0;
      }
    }
  }

  Sandbox sandbox_;
  const char* driver_;
  std::vector<GDALDatasetUniquePtr> datasets_;
  std::vector<GDALRasterBand*> bands_;
  std::vector<Mask> masks_;
  // All that reading puts in the block cache.
  std::vector<GDALRasterBand*> cached_;
  Shading shading_;
  std::vector<uint8_t> mask_;
};

}  // namespace

std::unique_ptr<Decoder> open_raster(const ImageFile& file, const char* driver,
                                     const TiffPage* page, const DecodeOptions& options) {
  return std::make_unique<RasterDecoder>(file, driver, page, options);
}

}  // namespace convserve::gdal
