#include "imaging/image_reader.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "imaging/formats.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

// What a decoder without strips or tiles is taken to hold.
constexpr int64_t kLeastRowsHeld = 256;

bool is_sideways(int orientation) { return orientation > 4; }

// A crop of the upright image, from all of the stored one.
Tensor turned(const Tensor& stored, int orientation, const Box& crop) {
  const int64_t pixel = stored.shape()[2] * size_of(stored.dtype());
  int64_t down = stored.shape()[1] * pixel;
  int64_t across = pixel;
  const std::byte* corner = stored.data();
  if (std::ranges::contains(Index{3, 4, 6, 7}, orientation)) {
    corner += (stored.shape()[0] - 1) * std::exchange(down, -down);
  }
  if (std::ranges::contains(Index{2, 3, 7, 8}, orientation)) {
    corner += (stored.shape()[1] - 1) * std::exchange(across, -across);
  }
  if (is_sideways(orientation)) std::swap(down, across);

  Tensor result({stored.dtype(), {crop[0].size(), crop[1].size(), stored.shape()[2]}});
  std::byte* to = result.data();
  for (int64_t y = crop[0].begin; y < crop[0].end; ++y) {
    for (int64_t x = crop[1].begin; x < crop[1].end; ++x, to += pixel)
      std::memcpy(to, corner + (y * down) + (x * across), pixel);
  }
  return result;
}

std::span<uint8_t> validity_of(Raster& raster) {
  if (!raster.valid) {
    raster.valid = Tensor({DType::UInt8, {raster.pixels.shape()[0], raster.pixels.shape()[1], 1}});
    std::ranges::fill(raster.valid->elements<uint8_t>(), 1);
  }
  return raster.valid->elements<uint8_t>();
}

// Moves the last channel to `opacity`.
void take_off_alpha(Raster& raster, bool divides_by_it, bool marks_holes) {
  const Shape shape = raster.pixels.shape();
  const int64_t colours = shape[2] - 1;
  const auto white = static_cast<float>(raster.white);
  Tensor pixels({raster.pixels.dtype(), {shape[0], shape[1], colours}});
  const std::span<uint8_t> valid = marks_holes ? validity_of(raster) : std::span<uint8_t>{};
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    using Level = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
    Tensor opacity({sizeof(T) == 1 ? DType::UInt8 : DType::UInt16, {shape[0], shape[1], 1}});
    const std::span<Level> levels = opacity.elements<Level>();
    const T* from = raster.pixels.elements<T>().data();
    T* to = pixels.elements<T>().data();
    for (size_t i = 0; i < levels.size(); ++i, from += shape[2]) {
      const float alpha = std::min(from[colours] / white, 1.0F);
      levels[i] = to_sample<Level>(alpha * std::numeric_limits<Level>::max());
      if (marks_holes && !(alpha > 0)) valid[i] = 0;
      for (int64_t c = 0; c < colours; ++c)
        *to++ = divides_by_it && alpha > 0 ? to_sample<T>(from[c] / alpha) : from[c];
    }
    raster.opacity = opacity;
  });
  raster.pixels = pixels;
}

// A NaN would spread to every result that reads it. A pixel that has nothing else is a hole.
void replace_nans(Raster& raster, const DecodeOptions& options) {
  const std::span<float> samples = raster.pixels.elements<float>();
  if (std::ranges::none_of(samples, [](float sample) { return std::isnan(sample); })) return;
  const std::span<uint8_t> valid = validity_of(raster);
  const int64_t channels = raster.channels();
  float* sample = samples.data();
  for (uint8_t& is_valid : valid) {
    bool has_data = false;
    for (int64_t channel = 0; channel < channels; ++channel, ++sample) {
      if (std::isnan(*sample)) {
        *sample = 0;
      } else {
        has_data = has_data || options.picks(channel);
      }
    }
    if (!has_data) is_valid = 0;
  }
}

void empty_holes(Tensor& pixels, std::span<const uint8_t> valid) {
  const int64_t pixel = pixels.shape()[2] * size_of(pixels.dtype());
  for (auto hole = std::ranges::find(valid, 0); hole != valid.end();) {
    const auto end = std::find_if(hole, valid.end(), std::identity{});
    std::memset(pixels.data() + ((hole - valid.begin()) * pixel), 0, (end - hole) * pixel);
    hole = std::find(end, valid.end(), 0);
  }
}

}  // namespace

ImageReader::ImageReader(std::shared_ptr<ByteBuffer> file, DecodeOptions options,
                         const SpillFolder& spill_folder)
    : options_(std::move(options)),
      decoder_(open_decoder(ImageFile::of(std::move(file)), options_, spill_folder)),
      metadata_(header().metadata),
      remarks_(header().remarks),
      crop_(whole_box({header().size.height, header().size.width})) {
  require_within_limit();
  if (header().levels.size() > 1) describe_level();
  describe_stack();
  if (!is_sideways(header().orientation)) return;
  std::swap(crop_[0], crop_[1]);
  if (metadata_.resolution) std::swap(metadata_.resolution->across, metadata_.resolution->down);
}

void ImageReader::require_within_limit() const {
  const PixelLimit& limit = options_.limit;
  const int64_t channels = header().format.channels;
  const std::string_view reason = header().orientation != 1
                                      ? "a file that must be turned upright is decoded whole"
                                      : header().reason_to_hold_all;
  if (!limit.is_streamed || !reason.empty()) {
    limit.require(header().size, channels, limit.is_streamed ? reason : "");
  }
  limit.require({rows_held(), header().size.width}, channels,
                "so many of its rows are decoded at once");
  // Tiles that overhang the image are decoded whole.
  const ImageSize tile = header().block;
  if (tile.width > 0) limit.require(tile, channels, "that is the size of one of its tiles");
}

int64_t ImageReader::rows_held() const {
  return std::min(header().size.height, std::max(header().block.height, kLeastRowsHeld));
}

int64_t ImageReader::working_bytes() const {
  const int64_t row = header().size.width * pixel_bytes();
  const int64_t whole_copies = (header().reason_to_hold_all.empty() ? 0 : header().copies_held) +
                               (header().orientation == 1 ? 0 : 1);
  // A strip or a tile is also held as it is stored.
  const ImageSize block = header().block;
  const int64_t stored = block.height * (block.width > 0 ? block.width * pixel_bytes() : row);
  return (((whole_copies * header().size.height) + rows_held()) * row) + stored +
         header().extra_bytes;
}

void ImageReader::describe_level() {
  const std::vector<ImageSize>& levels = header().levels;
  const auto ratio = [&](int64_t ImageSize::* side) {
    return static_cast<double>(levels[0].*side) / static_cast<double>(header().size.*side);
  };
  metadata_ = metadata_.on_grid({ratio(&ImageSize::width), ratio(&ImageSize::height)});
  const std::optional<Resolution>& resolution = metadata_.resolution;
  remarks_.push_back(
      text("level {} of 0 to {} (1:{:.3g}{})", options_.level, levels.size() - 1,
           ratio(&ImageSize::width),
           resolution ? text(", {:.4g} µm a pixel", 1000 / resolution->across) : ""));
}

void ImageReader::describe_stack() {
  const Stack stack = metadata_.stack;
  if (const std::optional<int64_t> page = options_.page) {
    if (*page >= planes())
      reject("there is no page {}: the file has {}, from 0 on", *page, planes());
    if (*page > 0) decoder_->go_to_plane(*page);
    if (planes() > 1) remarks_.push_back(text("page {} of 0 to {}", *page, planes() - 1));
    metadata_ = metadata_.on_grid({.offset_z = static_cast<double>(*page % stack.depths)});
    metadata_.stack = {};
  } else if (planes() > 1) {
    if (stack.times > 1) remarks_.push_back(text("{} times", stack.times));
    if (stack.depths > 1)
      remarks_.push_back(text("{} {}", stack.depths, stack.is_described ? "depths" : "pages"));
  }
}

void ImageReader::go_to_plane(int64_t plane) {
  decoder_->go_to_plane(plane);
  unturned_.reset();
  next_row_ = crop_[0].begin;
}

bool ImageReader::takes_off_alpha() const {
  return header().format.alpha != Alpha::None && !options_.reads_last_of(header().format.channels);
}

Holes ImageReader::holes() const {
  if (takes_off_alpha() && header().alpha_marks_holes) return Holes::Declared;
  return header().holes;
}

void ImageReader::restrict_to(const Box& crop) {
  crop_ = crop;
  next_row_ = crop[0].begin;
}

DecodedRows ImageReader::read_upright(const Box& crop) {
  const PixelFormat& format = header().format;
  if (is_empty(crop)) return {Tensor({format.dtype, {0, crop[1].size(), format.channels}})};
  if (header().orientation == 1) return decoder_->read(crop);
  if (!unturned_)
    unturned_ = decoder_->read(whole_box({header().size.height, header().size.width}));
  const auto turn = [&](const Tensor& all) { return turned(all, header().orientation, crop); };
  return {turn(unturned_->pixels), unturned_->valid.transform(turn)};
}

Raster ImageReader::read(int64_t rows) {
  const PixelFormat& format = header().format;
  const DecodedRows decoded = read_upright({{next_row_, next_row_ + rows}, crop_[1]});
  next_row_ += rows;
  Raster raster{decoded.pixels, format.colour, format.white, decoded.valid};
  if (takes_off_alpha()) {
    take_off_alpha(raster, format.alpha == Alpha::Premultiplied && !options_.is_raw,
                   header().alpha_marks_holes);
  }
  if (format.dtype == DType::Float32) replace_nans(raster, options_);
  if (raster.valid) empty_holes(raster.pixels, raster.valid->elements<uint8_t>());
  return raster;
}

}  // namespace convserve
