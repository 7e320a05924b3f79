#include "imaging/gdal/tiff_writer.h"

#include <gdal_pam.h>

#include <algorithm>

#include "imaging/gdal/data_types.h"
#include "imaging/gdal/georeferencing.h"
#include "imaging/gdal/result_bytes.h"
#include "imaging/gdal/sandbox.h"
#include "imaging/palette.h"
#include "imaging/row_queue.h"
#include "imaging/samples.h"

namespace convserve::gdal {
namespace {

// A larger image is a tiled BigTIFF, so that viewers can open part of it, and compressed for speed.
constexpr int64_t kLargestInStrips = int64_t{64} << 20;
constexpr int64_t kBlockSide = 256;

// Averaging would invent classes, and blur no-data into its neighbours.
Tensor halved(const Tensor& pixels, bool averages) {
  const int64_t height = pixels.shape()[0];
  const int64_t width = pixels.shape()[1];
  const int64_t channels = pixels.shape()[2];
  Tensor result({pixels.dtype(), {ceil_divide(height, 2), ceil_divide(width, 2), channels}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    T* to = result.elements<T>().data();
    for (int64_t y = 0; y < height; y += 2) {
      const int64_t below = y + 1 < height ? width * channels : 0;
      for (int64_t x = 0; x < width; x += 2) {
        const int64_t right = x + 1 < width ? channels : 0;
        const T* from = &pixels.elements<T>()[((y * width) + x) * channels];
        for (const T* end = from + channels; from < end; ++from) {
          *to++ = averages
                      ? to_sample<T>(
                            (1.0F * from[0] + from[right] + from[below] + from[below + right]) / 4)
                      : *from;
        }
      }
    }
  });
  return result;
}

CPLStringList creation_options(const ImageFormat& format) {
  const int64_t channels = format.pixels.shape[2];
  const bool has_alpha = (channels == 2 || channels == 4) && !format.is_mask() &&
                         format.metadata.extra_channel_is_alpha;
  const bool is_rgb = channels == 3 || (channels == 4 && has_alpha);
  const bool is_large = format.bytes() > kLargestInStrips;
  const std::string side = std::to_string(kBlockSide);
  CPLStringList options;
  options.SetNameValue("COMPRESS", "DEFLATE");
  options.SetNameValue("ZLEVEL", is_large ? "1" : "6");
  options.SetNameValue("BIGTIFF", is_large ? "YES" : "NO");
  options.SetNameValue("BLOCKYSIZE", side.c_str());
  if (format.pixels.bytes() > kLargestInStrips || format.is_pyramid) {
    options.SetNameValue("TILED", "YES");
    options.SetNameValue("BLOCKXSIZE", side.c_str());
  }
  if (format.pixels.dtype != DType::Float32 && !format.is_mask())
    options.SetNameValue("PREDICTOR", "2");
  options.SetNameValue("PHOTOMETRIC", is_rgb ? "RGB" : "MINISBLACK");
  if (format.has_palette) options.SetNameValue("PHOTOMETRIC", "PALETTE");
  if (has_alpha) options.SetNameValue("ALPHA", "YES");
  if (const std::string& profile = format.metadata.icc_profile; !profile.empty()) {
    const std::unique_ptr<char, VSIFreeReleaser> encoded(CPLBase64Encode(
        static_cast<int>(profile.size()), reinterpret_cast<const GByte*>(profile.data())));
    options.SetNameValue("SOURCE_ICC_PROFILE", encoded.get());
  }
  return options;
}

void set_resolution(GDALDataset& level, const Resolution& resolution, const Shape& full) {
  const auto per_centimetre = [](double per_millimetre, int length, int64_t full_length) {
    return text("{}", per_millimetre * 10 * length / static_cast<double>(full_length));
  };
  level.SetMetadataItem("TIFFTAG_RESOLUTIONUNIT", "3");
  level.SetMetadataItem("TIFFTAG_XRESOLUTION",
                        per_centimetre(resolution.across, level.GetRasterXSize(), full[1]).c_str());
  level.SetMetadataItem("TIFFTAG_YRESOLUTION",
                        per_centimetre(resolution.down, level.GetRasterYSize(), full[0]).c_str());
}

void set_palette(GDALRasterBand& band, DType samples) {
  GDALColorTable table;
  for (int i = 0; i <= highest_level(samples); ++i) {
    const auto [red, green, blue] = colour_of_class(i);
    const GDALColorEntry entry{red, green, blue, UINT8_MAX};
    table.SetColorEntry(i, &entry);
  }
  band.SetColorTable(&table);
}

// Writes whole rows of blocks, each level's as soon as they are complete, so that GDAL neither
// holds a block nor reads one back.
class TiffWriter {
 public:
  TiffWriter(const ImageFormat& format, const FileWriter& write)
      : format_(format),
        bytes_(std::make_shared<ResultBytes>(write)),
        sandbox_({.bytes = bytes_}, true),
        scope_(sandbox_),
        declares_no_data_(format.declares_no_data) {}
  TiffWriter(const TiffWriter&) = delete;
  TiffWriter& operator=(const TiffWriter&) = delete;

  // Otherwise GDAL would fill a failed file with empty tiles.
  ~TiffWriter() {
    if (dataset_) dataset_->MarkSuppressOnClose();
  }

  void write_page(RowQueue& queue, bool is_first) {
    create(is_first);
    const Shape& shape = format_.pixels.shape;
    const bool was_declared = declares_no_data_;
    bytes_->remembers = false;
    for (int64_t top = 0; top < shape[0]; top += kBlockSide) {
      Tensor rows(
          {format_.pixels.dtype, {std::min(kBlockSide, shape[0] - top), shape[1], shape[2]}});
      queue.fill({rows.data(), rows.bytes().size()});
      // That a result has NaN, or a mask a pixel whose scores were, shows only as it is written.
      if (!declares_no_data_ && format_.has_spare_no_data_value())
        declares_no_data_ = holds_value(rows, format_.no_data_value());
      write_rows(0, rows);
    }
    flush();
    bytes_->remembers = true;
    if (declares_no_data_ && !was_declared) declare_no_data();
    require(dataset_->Close() == CE_None);
    dataset_.reset();
  }

 private:
  struct Level {
    GDALDataset* dataset;
    int rows_written = 0;
    // The upper half of its next row of blocks.
    std::optional<Tensor> waiting;
  };

  void require(bool succeeded) {
    const std::string error = sandbox_.take_error();
    if (sandbox_.has_refused_a_write()) {
      reject(
          "a GeoTIFF cannot hold the image's coordinate system, or so many control points; warp "
          "the image first, or ask for png or a tensor");
    }
    if (!succeeded) fail(Code::Internal, "GDAL could not write the TIFF ({})", error);
  }

  void flush() {
    for (const Level& level : levels_) require(level.dataset->FlushCache(false) == CE_None);
  }

  void declare_no_data() {
    for (GDALRasterBand* band : dataset_->GetBands()) band->SetNoDataValue(format_.no_data_value());
  }

  void create(bool is_first) {
    const Shape& shape = format_.pixels.shape;
    CPLStringList options = creation_options(format_);
    if (!is_first) options.SetNameValue("APPEND_SUBDATASET", "YES");
    dataset_.reset(GetGDALDriverManager()->GetDriverByName("GTiff")->Create(
        sandbox_.path().c_str(), static_cast<int>(shape[1]), static_cast<int>(shape[0]),
        static_cast<int>(shape[2]), data_type_of(format_.pixels.dtype), options.List()));
    require(dataset_ != nullptr);
    if (format_.has_palette) set_palette(*dataset_->GetRasterBand(1), format_.pixels.dtype);
    if (is_first && !format_.description.empty())
      dataset_->SetMetadataItem("TIFFTAG_IMAGEDESCRIPTION", format_.description.c_str());
    if (declares_no_data_) declare_no_data();
    set_georeferencing(*dataset_, format_.metadata.georeferencing);
    levels_ = {{dataset_.get()}};
    if (format_.is_pyramid) add_levels();
    for (const Level& level : levels_) {
      if (format_.metadata.resolution)
        set_resolution(*level.dataset, *format_.metadata.resolution, shape);
    }
    flush();
    // What does not fit in the tags goes to a sidecar, which shows now and not after all the work.
    static_cast<GDALPamDataset&>(*dataset_).GDALPamDataset::FlushCache(false);
    require(true);
  }

  void add_levels() {
    const int64_t longest = std::max(format_.pixels.shape[0], format_.pixels.shape[1]);
    std::vector<int> factors;
    for (int factor = 1; ceil_divide(longest, factor) > kBlockSide;) factors.push_back(factor *= 2);
    if (factors.empty()) return;
    const CPLConfigOptionSetter speed("ZLEVEL_OVERVIEW", creation_options(format_)["ZLEVEL"],
                                      false);
    require(dataset_->BuildOverviews("NONE", static_cast<int>(factors.size()), factors.data(), 0,
                                     nullptr, nullptr, nullptr, nullptr) == CE_None);
    for (int i = 0; i < std::ssize(factors); ++i) {
      GDALRasterBand* overview = dataset_->GetRasterBand(1)->GetOverview(i);
      require(overview != nullptr);
      levels_.push_back({overview->GetDataset()});
    }
  }

  void write_rows(size_t number, Tensor rows) {
    Level& level = levels_[number];
    const auto height = static_cast<int>(rows.shape()[0]);
    const auto width = static_cast<int>(rows.shape()[1]);
    const int64_t sample = size_of(rows.dtype());
    const int64_t pixel = rows.shape()[2] * sample;
    require(level.dataset->RasterIO(GF_Write, 0, level.rows_written, width, height, rows.data(),
                                    width, height, data_type_of(rows.dtype()),
                                    level.dataset->GetRasterCount(), nullptr, pixel, pixel * width,
                                    sample, nullptr) == CE_None);
    for (GDALRasterBand* band : level.dataset->GetBands()) require(band->FlushCache() == CE_None);
    level.rows_written += height;
    if (number + 1 == levels_.size()) return;

    Tensor half = halved(rows, !format_.may_hold_classes && !format_.declares_no_data);
    std::optional<Tensor>& waiting = levels_[number + 1].waiting;
    if (!waiting && level.rows_written < level.dataset->GetRasterYSize()) {
      waiting = half;
      return;
    }
    if (waiting) half = stacked(*waiting, half);
    waiting.reset();
    write_rows(number + 1, half);
  }

  const ImageFormat& format_;
  std::shared_ptr<ResultBytes> bytes_;
  Sandbox sandbox_;
  Sandbox::Scope scope_;
  GDALDatasetUniquePtr dataset_;
  std::vector<Level> levels_;
  bool declares_no_data_;
};

}  // namespace

void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                const FileWriter& write) {
  RowQueue queue(next_rows);
  TiffWriter writer(format, write);
  for (int64_t page = 0; page < format.pages; ++page) writer.write_page(queue, page == 0);
}

}  // namespace convserve::gdal
