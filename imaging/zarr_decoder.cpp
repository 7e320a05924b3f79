#include "imaging/zarr_decoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "imaging/gdal/module.h"
#include "imaging/zarr_image.h"
#include "io/stored_tensor.h"

namespace convserve {
namespace {

// GDAL would take zeros for a chunk that is left out, whether or not the array has a fill value.
ImageFile::Opener opener_for(const ZarrImage& image, const ImageFile::Opener& open_file) {
  return [open_file, folder = image.folder,
          must_be_there = !image.has_fill_value](const std::string& name) {
    std::shared_ptr<ByteBuffer> file = open_file(folder + name);
    const bool is_chunk = name.find_first_not_of("0123456789./") == std::string::npos;
    if (is_chunk && must_be_there && !file)
      reject("the chunk {} is missing, and the array has no fill value", in_quotes(folder + name));
    if (file && file->size() == 0) reject_damaged(in_quotes(folder + name) + " is empty");
    return file;
  };
}

// Holds one row of chunks. Where a chunk spans several depths, it holds as many whole planes as fit
// in a slab, so that few chunks are decoded twice.
class ZarrDecoder : public Decoder {
 public:
  ZarrDecoder(const ImageFile::Opener& open_file, const DecodeOptions& options)
      : options_(options),
        image_(ZarrImage::read(open_file, options)),
        array_(gdal::module().open_zarr(opener_for(image_, open_file))) {
    constexpr int64_t kSlabBytes = 128 << 20;
    const ZarrValues& values = image_.values;
    dtype_ = values.is_packed() ? DType::Float32 : array_->dtype;
    if (array_->shape.size() != image_.axes.size()) reject_damaged("its documents disagree");
    const int64_t channels = along('c', array_->shape);
    header.size = {along('y', array_->shape), along('x', array_->shape)};
    header.format = {
        .dtype = dtype_, .channels = channels, .white = values.is_packed() ? 1 : array_->white};
    if (channels == 1) header.format.colour = ColourModel::Grey;
    header.holes = dtype_ == DType::Float32 ? Holes::WhereNan : Holes::None;
    if (values.no_data) header.holes = Holes::Declared;
    header.levels = image_.levels;
    header.block = {along('y', array_->chunk), along('x', array_->chunk)};
    header.metadata = {
        .georeferencing = image_.georeferencing,
        .stack = {along('t', array_->shape), along('z', array_->shape), image_.names_its_axes},
        .spacing = image_.spacing,
        .extra_channel_is_alpha = false};
    require_few_planes(element_count({header.metadata.stack.times, header.metadata.stack.depths}));
    if (!image_.names_its_axes) header.remarks.push_back("axes taken to be " + image_.axes);
    const int64_t chunk_samples = element_count(array_->chunk);
    options.limit.require({1, ceil_divide(chunk_samples, 4)}, 1,
                          "that is the size of one of its chunks");
    const int64_t plane_bytes =
        TensorType{dtype_, {header.size.height, header.size.width, channels}}.bytes();
    planes_at_once_ = std::clamp<int64_t>(kSlabBytes / plane_bytes, 1, along('z', array_->chunk));
    header.extra_bytes = (2 * chunk_samples * size_of(dtype_)) +
                         (planes_at_once_ > 1 ? planes_at_once_ * plane_bytes : 0);
  }

  void go_to_plane(int64_t plane) override { plane_ = plane; }

  DecodedRows read(const Box& crop) override {
    Tensor pixels({dtype_, {crop[0].size(), crop[1].size(), header.format.channels}});
    const int64_t row_bytes = pixels.type().bytes() / crop[0].size();
    for (int64_t row = crop[0].begin; row < crop[0].end;) {
      if (!contains(planes_held_, plane_) || !contains(rows_held_, row)) load(row, crop[1]);
      const int64_t count = std::min(rows_held_.end, crop[0].end) - row;
      const int64_t first =
          ((plane_ - planes_held_.begin) * rows_held_.size()) + row - rows_held_.begin;
      std::memcpy(pixels.data() + ((row - crop[0].begin) * row_bytes),
                  held_.data() + (first * row_bytes), count * row_bytes);
      row += count;
    }
    return as_values(pixels);
  }

 private:
  // As in a TIFF, a pixel has data if any channel that is read does.
  DecodedRows as_values(Tensor pixels) const {
    const ZarrValues& values = image_.values;
    if (!values.no_data && !values.is_packed()) return {pixels};
    const Shape& shape = pixels.shape();
    const double marker = values.no_data.value_or(std::nan(""));
    Tensor valid({DType::UInt8, {shape[0], shape[1], 1}});
    visit_sample_type(dtype_, [&]<class T>(std::type_identity<T>) {
      T* sample = pixels.elements<T>().data();
      for (uint8_t& has_data : valid.elements<uint8_t>()) {
        has_data = 0;
        for (int64_t channel = 0; channel < shape[2]; ++channel, ++sample) {
          const bool is_marker = *sample == static_cast<float>(marker);
          if (!is_marker && options_.picks(channel)) has_data = 1;
          if constexpr (std::is_floating_point_v<T>)
            *sample = is_marker ? 0 : static_cast<T>((*sample * values.scale) + values.offset);
        }
      }
    });
    return {pixels, valid};
  }

  static bool contains(Interval interval, int64_t at) {
    return at >= interval.begin && at < interval.end;
  }

  // From a position to the end of its chunk.
  Interval rest_of_chunk(char axis, int64_t at) const {
    const int64_t length = along(axis, array_->chunk);
    return {at, std::min(((at / length) + 1) * length, along(axis, array_->shape))};
  }

  int64_t along(char axis, const Shape& sizes) const {
    return image_.axes.contains(axis) ? sizes[image_.axes.find(axis)] : 1;
  }

  void load(int64_t row, Interval columns) {
    const int64_t time = plane_ / header.metadata.stack.depths;
    Interval depths = rest_of_chunk('z', plane_ % header.metadata.stack.depths);
    depths.end = std::min(depths.end, depths.begin + planes_at_once_);
    const Interval rows =
        depths.size() > 1 ? Interval{row, header.size.height} : rest_of_chunk('y', row);
    const Box box = {{time, time + 1}, depths, rows, columns, {0, header.format.channels}};
    planes_held_ = {};
    held_ = {};
    held_ = Tensor({dtype_, extents(box)});
    const Strides strides = View::row_major(held_.type()).strides;
    View view{.dtype = dtype_, .whole = array_->shape};
    for (const char axis : image_.axes) {
      const size_t place = std::string_view("tzyxc").find(axis);
      view.region.push_back(box[place]);
      view.strides.push_back(strides[place]);
    }
    array_->read(view, held_.data());
    planes_held_ = {plane_, plane_ + depths.size()};
    rows_held_ = rows;
  }

  DecodeOptions options_;
  ZarrImage image_;
  std::unique_ptr<gdal::ChunkedArray> array_;
  DType dtype_ = DType::Float32;
  int64_t planes_at_once_ = 1;
  int64_t plane_ = 0;
  Tensor held_;
  Interval planes_held_;
  Interval rows_held_;
};

}  // namespace

std::unique_ptr<Decoder> open_zarr(const ImageFile::Opener& open_file,
                                   const DecodeOptions& options) {
  return std::make_unique<ZarrDecoder>(open_file, options);
}

}  // namespace convserve
