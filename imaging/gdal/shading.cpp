#include "imaging/gdal/shading.h"

#include "imaging/gdal/data_types.h"

#include <gdal_priv.h>
#include <tiff.h>

#include <algorithm>
#include <cmath>

#include "imaging/samples.h"

namespace convserve::gdal {
namespace {

ColourModel colour_of(const std::vector<GDALRasterBand*>& bands, int64_t colours,
                      const TiffDirectory* tiff) {
  if (colours == 1) return ColourModel::Grey;
  if (colours == 4 && tiff != nullptr && tiff->photometric == PHOTOMETRIC_SEPARATED)
    return ColourModel::Cmyk;
  const bool is_rgb = colours == 3 && bands[0]->GetColorInterpretation() == GCI_RedBand;
  return is_rgb ? ColourModel::Rgb : ColourModel::Multichannel;
}

PixelFormat stored_format(const std::vector<GDALRasterBand*>& bands, const TiffDirectory* tiff) {
  const GDALDataType type = bands[0]->GetRasterDataType();
  if (GDALDataTypeIsComplex(type) != 0) reject("complex samples are not supported");
  PixelFormat format{
      .dtype = DType::Float32,
      .channels = std::ssize(bands),
      .white = white_of(type, bands[0]->GetMetadataItem("NBITS", "IMAGE_STRUCTURE"))};
  if (type == GDT_Byte) format.dtype = DType::UInt8;
  if (type == GDT_UInt16) format.dtype = DType::UInt16;
  if (bands.size() > 1 && bands.back()->GetColorInterpretation() == GCI_AlphaBand) {
    const bool is_premultiplied = tiff != nullptr && tiff->alpha == Alpha::Premultiplied;
    format.alpha = is_premultiplied ? Alpha::Premultiplied : Alpha::Straight;
  }
  format.colour = colour_of(bands, format.channels - (format.alpha == Alpha::None ? 0 : 1), tiff);
  return format;
}

}  // namespace

Shading::Shading(const std::vector<GDALRasterBand*>& bands, const TiffDirectory* tiff,
                 const DecodeOptions& options)
    : stored_(stored_format(bands, tiff)), shown_(stored_) {
  // GDAL makes up a table for these, which has only 8 bits.
  const bool is_min_white = tiff != nullptr && tiff->photometric == PHOTOMETRIC_MINISWHITE;
  const bool is_min_black = tiff != nullptr && tiff->photometric == PHOTOMETRIC_MINISBLACK;
  if (!is_min_white && !is_min_black && !options.takes_indices() &&
      bands[0]->GetColorTable() != nullptr && stored_.colour == ColourModel::Grey &&
      stored_.dtype != DType::Float32) {
    take_table(*bands[0]);
  } else if (!options.is_raw) {
    inverts_ = is_min_white;
    if (stored_.dtype == DType::UInt8) shown_.white = UINT8_MAX;
  }
}

void Shading::take_table(GDALRasterBand& band) {
  const GDALColorTable& table = *band.GetColorTable();
  table_.resize(highest_level(stored_.dtype) + 1);
  bool is_grey = true;
  for (int i = 0; i < std::min<int64_t>(table.GetColorEntryCount(), std::ssize(table_)); ++i) {
    const GDALColorEntry& entry = *table.GetColorEntry(i);
    table_[i] = {static_cast<uint8_t>(entry.c1), static_cast<uint8_t>(entry.c2),
                 static_cast<uint8_t>(entry.c3)};
    is_grey = is_grey && entry.c1 == entry.c2 && entry.c2 == entry.c3;
  }
  shown_ = {.channels = stored_.channels + (is_grey ? 0 : 2),
            .colour = is_grey ? ColourModel::Grey : ColourModel::Rgb,
            .alpha = stored_.alpha};
}

Tensor Shading::look_up(const Tensor& stored) const {
  Tensor shown({DType::UInt8, {stored.shape()[0], stored.shape()[1], shown_.channels}});
  const int64_t colours = shown_.colour == ColourModel::Grey ? 1 : 3;
  const auto scale = static_cast<float>(UINT8_MAX / stored_.white);
  uint8_t* to = shown.elements<uint8_t>().data();
  visit_sample_type(stored.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<const T> from = stored.elements<T>();
    for (size_t i = 0; i < from.size(); i += stored_.channels) {
      to = std::copy_n(table_[static_cast<size_t>(from[i])].begin(), colours, to);
      if (stored_.alpha != Alpha::None) *to++ = to_sample<uint8_t>(from[i + 1] * scale);
    }
  });
  return shown;
}

Tensor Shading::apply(Tensor stored) const {
  if (!table_.empty()) return look_up(stored);
  if (!inverts_ && shown_.white == stored_.white) return stored;
  const auto white = static_cast<float>(stored_.white);
  const auto scale = static_cast<float>(shown_.white / stored_.white);
  visit_sample_type(stored.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> samples = stored.elements<T>();
    for (size_t i = 0; i < samples.size(); ++i) {
      const bool is_inverted = inverts_ && i % stored_.channels == 0;
      samples[i] = to_sample<T>((is_inverted ? white - samples[i] : samples[i]) * scale);
    }
  });
  return stored;
}

}  // namespace convserve::gdal
