#include "imaging/preprocess.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "imaging/channels.h"
#include "imaging/coverage.h"
#include "imaging/resample.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

std::string format_numbers(const std::vector<float>& numbers) {
  std::vector<std::string> parts;
  parts.reserve(numbers.size());
  for (const float number : numbers) parts.push_back(text("{}", number));
  return "[" + join(parts) + "]";
}

void require_possible_mean(const Preprocess& config, double white, std::string_view pixels) {
  for (const float mean : config.mean) {
    if (mean >= 0 && mean <= white) continue;
    reject(
        "{} span 0 to {}, and cannot have a mean of {}; set value_range to the scale that mean "
        "and std are on: UNIT for 0 to 1, BYTE for 0 to 255, or RAW for a file's own values",
        pixels, white, mean);
  }
}

// A mean and a std that were measured on another scale would give the model nonsense.
void require_same_scale(const Preprocess& config, ValueRange range) {
  if (range == ValueRange::Raw) return;
  const double white = range == ValueRange::Unit ? 1 : 255;
  require_possible_mean(config, white, "pixels in this value_range");
  const auto is_fraction = [](float value) { return value > 0 && value < 1; };
  const auto is_too_wide = [&](float value) { return std::abs(value) > 2 * white; };
  if (std::ranges::any_of(config.deviation, is_too_wide)) {
    reject(
        "pixels in this value_range span 0 to {}, and cannot have a std of {}; set value_range to "
        "BYTE for 0 to 255, or to RAW for a file's own values",
        white, format_numbers(config.deviation));
  }
  const std::vector<float>& given = config.mean.empty() ? config.deviation : config.mean;
  if (range == ValueRange::Byte && !given.empty() && std::ranges::all_of(given, is_fraction)) {
    reject(
        "a mean or std of {} is for pixels from 0 to 1, but these span 0 to 255; set value_range "
        "to UNIT, or multiply mean and std by 255",
        format_numbers(given));
  }
}

// The means and deviations are for each sample of some whole pixels.
template <class T>
void normalize_samples(std::span<const T> from, float divisor, std::span<const float> means,
                       std::span<const float> deviations, float* to) {
  for (size_t first = 0; first < from.size(); first += means.size()) {
    const size_t count = std::min(means.size(), from.size() - first);
    for (size_t i = 0; i < count; ++i)
      to[first + i] = ((from[first + i] / divisor) - means[i]) / deviations[i];
  }
}

float divisor_for(double white, ValueRange range) {
  const double top_value = range == ValueRange::Unit ? 1 : 255;
  return static_cast<float>(range == ValueRange::Raw ? 1 : white / top_value);
}

// These two put the pixels on a canvas, with their corner at `corner`, and write all of the canvas.
// The channels of the first are side by side.
Tensor framed(const Tensor& pixels, std::pair<int64_t, int64_t> corner, ImageSize canvas,
              float padding) {
  const Shape& shape = pixels.shape();
  if (ImageSize{shape[0], shape[1]} == canvas) return pixels;
  Tensor result({pixels.dtype(), {canvas.height, canvas.width, shape[2]}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> to = result.elements<T>();
    std::ranges::fill(to, static_cast<T>(padding));
    const int64_t length = shape[1] * shape[2];
    for (int64_t y = 0; y < shape[0]; ++y) {
      const int64_t first = (((corner.first + y) * canvas.width) + corner.second) * shape[2];
      std::ranges::copy(pixels.elements<T>().subspan(y * length, length), to.begin() + first);
    }
  });
  return result;
}

void normalize(const Raster& raster, std::pair<int64_t, int64_t> corner, ImageSize canvas,
               ValueRange range, const Preprocess& config, bool is_interleaved, float* image) {
  const Tensor& pixels = raster.pixels;
  const auto [height, width] = canvas;
  const int64_t channels = raster.channels();
  const int64_t pixel_step = is_interleaved ? channels : 1;
  const int64_t channel_step = is_interleaved ? 1 : height * width;
  const float divisor = divisor_for(raster.white, range);
  const float padding = range == ValueRange::Unit ? config.pad_value / 255 : config.pad_value;
  const auto [top, left] = corner;
  const int64_t columns = pixels.shape()[1];

  // For each sample of a stretch of pixels, so that the loop over them is a plain one.
  constexpr int64_t kStretch = 64;
  std::vector<float> means(kStretch * channels);
  std::vector<float> deviations(means.size());
  for (int64_t i = 0; i < std::ssize(means); ++i) {
    means[i] = per_channel(config.mean, i % channels, 0);
    deviations[i] = per_channel(config.deviation, i % channels, 1);
  }
  for (int64_t channel = 0; config.letterbox && channel < channels; ++channel) {
    for (int64_t i = 0; i < height * width; ++i)
      image[(channel * channel_step) + (i * pixel_step)] =
          (padding - means[channel]) / deviations[channel];
  }

  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* from = pixels.elements<T>().data();
    for (int64_t y = 0; y < pixels.shape()[0]; ++y, from += columns * channels) {
      float* to = image + ((((top + y) * width) + left) * pixel_step);
      if (is_interleaved) {
        normalize_samples(std::span(from, columns * channels), divisor, means, deviations, to);
        continue;
      }
      for (int64_t channel = 0; channel < channels; ++channel, to += channel_step) {
        const float mean = means[channel];
        const float deviation = deviations[channel];
        for (int64_t x = 0; x < columns; ++x)
          to[x] = ((from[(x * channels) + channel] / divisor) - mean) / deviation;
      }
    }
  });
}

std::string describe(const Raster& file, ImageSize size, int64_t channels, const Framing& framing,
                     const ImageInput& input, const Preprocess& config) {
  constexpr std::array kFilters = {"bilinear", "bicubic", "nearest"};
  constexpr std::array kRanges = {"values 0..1", "values 0..255", "raw values"};
  std::vector<std::string> steps = {text("{} pixels of {} {} band{}", format_size(size),
                                         file.channels(), name_of(file.pixels.dtype()),
                                         file.channels() == 1 ? "" : "s")};
  if (!config.picked_channels.empty()) {
    steps.push_back("bands " + format_shape(config.picked_channels));
  } else if (channels != file.channels()) {
    steps.emplace_back(channels == 1 ? "converted to grey" : "converted to RGB");
  }
  if (framing.scaled != size) {
    steps.push_back(text("resized to {} ({})", format_size(framing.scaled),
                         kFilters[std::to_underlying(config.filter)]));
  }
  if (config.letterbox && config.resize)
    steps.push_back("letterboxed to " + format_size(*config.resize));
  if (config.center_crop) steps.push_back("centre crop " + format_size(*config.center_crop));
  steps.emplace_back(kRanges[std::to_underlying(value_range_for(input, config))]);
  if (!config.mean.empty()) steps.push_back("mean " + format_numbers(config.mean));
  if (!config.deviation.empty()) steps.push_back("std " + format_numbers(config.deviation));
  steps.push_back(text("N{}{}HW{}", input.channels_last ? "" : "C", input.is_volume ? "D" : "",
                       input.channels_last ? "C" : ""));
  return join(steps);
}

// The remarks may say why channels are missing.
Raster as_model_takes(const Raster& file, const std::vector<std::string>& remarks,
                      const ImageInput& input, const Preprocess& config) {
  const auto select = [&] { return select_channels(file, input.channels, config.picked_channels); };
  return remarks.empty() ? select() : with_context(join(remarks), select);
}

Tensor as_input_type(Tensor values, DType dtype) {
  if (dtype == DType::Float32) return values;
  Tensor result({dtype, values.shape()});
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    std::ranges::transform(
        values.elements<float>(), result.elements<T>().begin(), [&](float value) {
          if constexpr (std::is_integral_v<T>) {
            const double level = std::round(value);
            if (!(level >= std::numeric_limits<T>::lowest() &&
                  level < std::numeric_limits<T>::max() + 1.0)) {
              reject("the value {} does not fit the model's {} input", value, name_of(dtype));
            }
            return static_cast<T>(level);
          }
          return static_cast<T>(value);
        });
  });
  return result;
}

}  // namespace

ValueRange value_range_for(const ImageInput& input, const Preprocess& config) {
  const bool is_unit = config.value_range == ValueRange::Unit;
  return is_unit && !is_floating(input.dtype) ? ValueRange::Byte : config.value_range;
}

std::optional<Normalization> normalization_for(DType samples, const ImageInput& input,
                                               const Preprocess& config) {
  const float pad = config.pad_value;
  const bool pads_with_a_sample =
      samples == DType::UInt8 && pad >= 0 && pad <= UINT8_MAX && pad == std::round(pad);
  if (input.is_volume || input.dtype != DType::Float32 || samples == DType::Float32 ||
      (config.letterbox && !pads_with_a_sample)) {
    return std::nullopt;
  }
  return Normalization{input.channels_last ? size_t{3} : size_t{1},
                       divisor_for(highest_level(samples), config.value_range), config.mean,
                       config.deviation};
}

void check_preprocess(const Preprocess& config, const ImageInput& input) {
  if (!config.picked_channels.empty() && input.channels != kDynamic &&
      std::ssize(config.picked_channels) != input.channels) {
    reject("`bands` picks {}, but the model takes {} channels", config.picked_channels.size(),
           input.channels);
  }
  if (config.reverses_axes && !input.is_volume)
    reject("voxel_order is for a model that takes volumes");
  require_per_channel(config.mean, config.deviation, input.channels);
  require_same_scale(config, value_range_for(input, config));
  const std::optional<ImageSize> size = config.center_crop ? config.center_crop : config.resize;
  if (size && !input.takes(*size)) {
    reject("it makes images of {} pixels, but the model takes {}", format_size(*size),
           format_size(input.size));
  }
}

ImageRows::ImageRows(std::shared_ptr<ByteBuffer> file, const ImageInput& input,
                     const Preprocess& config, const ReadOptions& options)
    : reader_(std::move(file),
              {.limit = options.limit,
               .level = options.level,
               .model_channels = input.channels,
               .picked = config.picked_channels,
               .is_raw = config.value_range == ValueRange::Raw,
               .reads_crs = options.keeps_crs,
               .takes_volume = input.is_volume,
               .page = config.page,
               .reverses_axes = config.reverses_axes},
              options.spill_folder),
      file_format_(reader_.read(0)),
      input_(input),
      config_(config),
      options_(options),
      held_(as_model_takes(file_format_, reader_.remarks(), input, config)),
      framing_(Framing::of(reader_.size(), input, config)) {
  require_per_channel(config.mean, config.deviation, held_.channels());
  if (config.value_range == ValueRange::Raw && held_.pixels.dtype() != DType::Float32) {
    require_possible_mean(config, held_.white, "this file's pixels");
  }
  const int64_t depths = reader_.metadata().stack.depths;
  if (input.is_volume && input.depth == kDynamic && depths == 1)
    reject("the model takes volumes, but the file has only one depth");
  if (input.is_volume && input.depth != kDynamic && input.depth != depths)
    reject(
        "the model takes {} depths, but the file has {}; set `any_size` or `tiles` in image.pbtxt",
        input.depth, depths);
  track_coverage(whole_box({reader_.size().height, reader_.size().width}));
}

void ImageRows::track_coverage(const Box& crop) {
  if (planes() > 1 || input_.is_volume) return;
  const bool keeps_holes = options_.keeps_holes && reader_.holes() != Holes::None;
  const std::optional<DType> opacity =
      options_.keeps_opacity ? file_format_.opacity.transform(&Tensor::dtype) : std::nullopt;
  if (keeps_holes || opacity)
    coverage_ = std::make_shared<Coverage>(crop, keeps_holes, opacity, options_.spill_folder);
}

void ImageRows::restrict_to(const Box& crop) {
  reader_.restrict_to(crop);
  framing_ = {reader_.size(), reader_.size()};
  track_coverage(crop);
}

int64_t ImageRows::samples() const {
  return input_.is_volume ? reader_.metadata().stack.times : planes();
}

std::vector<Provenance> ImageRows::provenance() const {
  std::vector<Provenance> sources(samples(), {.mapping = framing_.mapping(reader_.size()),
                                              .size = reader_.size(),
                                              .coverage = coverage_,
                                              .holes = planes() > 1 ? Holes::None : reader_.holes(),
                                              .samples = held_.pixels.dtype(),
                                              .channels = held_.channels(),
                                              .has_reversed_axes = config_.reverses_axes});
  sources[0].metadata = reader_.metadata();
  return sources;
}

Raster ImageRows::read(int64_t rows) {
  Raster raster = reader_.read(rows);
  if (coverage_) coverage_->add(raster);
  return raster;
}

bool ImageRows::keeps_samples() const {
  const DType samples = held_.pixels.dtype();
  return options_.keeps_samples && held_.white == highest_level(samples) &&
         normalization_for(samples, input_, config_);
}

TensorType ImageRows::type(int64_t files) const {
  Shape shape = {files * samples(), framing_.canvas.height, framing_.canvas.width};
  if (input_.is_volume) shape.insert(shape.begin() + 1, planes() / samples());
  shape.insert(input_.channels_last ? shape.end() : shape.begin() + 1, held_.channels());
  return {keeps_samples() ? held_.pixels.dtype() : input_.dtype, shape};
}

AxisOrder ImageRows::order() const {
  return (input_.channels_last ? row_major_order : channels_last_order)(input_.is_volume ? 5 : 4);
}

std::string ImageRows::description() const {
  std::vector<std::string> steps = reader_.remarks();
  steps.push_back(
      describe(file_format_, reader_.size(), held_.channels(), framing_, input_, config_));
  return join(steps);
}

int64_t ImageRows::rows_per_block() const {
  constexpr int64_t kBlockSamples = 1 << 20;
  const ImageSize size = reader_.size();
  const int64_t file_rows = ceil_divide(size.height, framing_.scaled.height);
  const int64_t width = Resampler::width_between(size, framing_.scaled, framing_.columns().size());
  const int64_t file_pixels =
      ceil_divide(size.height * std::max(size.width, width), framing_.scaled.height);
  const int64_t pixels = std::max(file_pixels, framing_.canvas.width);
  // A resize reads the rows between two blocks twice, so its blocks are larger.
  return std::max<int64_t>(
      kBlockSamples * std::min<int64_t>(file_rows, 8) / pixels / held_.channels(), 1);
}

int64_t ImageRows::working_bytes() const {
  const Resampler resampler(reader_.size(), framing_.scaled, config_.filter, framing_.columns());
  const int64_t rows = std::min(rows_per_block(), framing_.canvas.height);
  const int64_t pixel_bytes = held_.channels() * size_of(held_.pixels.dtype());
  const int64_t block = rows * framing_.canvas.width * held_.channels() * size_of(DType::Float32);
  const int64_t file_row = std::max(reader_.row_bytes(), reader_.size().width * pixel_bytes);
  // The file's rows are held as they were, as they are read, and joined, and the decoder's cache
  // and the allocator were measured to add two more copies. A small image is read only once.
  const int64_t file_rows = std::min(5 * resampler.most_rows_read(rows), 2 * reader_.size().height);
  return reader_.working_bytes() + (file_rows * file_row) +
         resampler.working_bytes(rows, pixel_bytes) + (2 * block);
}

void ImageRows::hold(Interval rows) {
  constexpr int64_t kRowsPerSkip = 16;
  while (held_rows_.end < rows.begin) {
    const int64_t count = std::min(rows.begin - held_rows_.end, kRowsPerSkip);
    read(count);
    held_rows_.begin = held_rows_.end += count;
  }
  rows.end = std::max(rows.end, held_rows_.end);
  Tensor fresh =
      select_channels(read(rows.end - held_rows_.end), input_.channels, config_.picked_channels)
          .pixels;
  if (rows.begin < held_rows_.end) {
    Tensor both({fresh.dtype(), {rows.size(), fresh.shape()[1], fresh.shape()[2]}});
    const std::string_view old = held_.pixels.bytes();
    const size_t kept = both.bytes().size() - fresh.bytes().size();
    std::memcpy(both.data(), &old[old.size() - kept], kept);
    std::memcpy(both.data() + kept, fresh.data(), fresh.bytes().size());
    fresh = both;
  }
  held_.pixels = fresh;
  held_rows_ = rows;
}

void ImageRows::write_to(const StoredTensor& target) {
  if (!coverage_) {
    write_planes(target);
    return;
  }
  // Reading nothing at an offset waits for all before it, and lets the writer get that far.
  coverage_->set_hurry(
      [target, axis = order()[1], framing = framing_, height = reader_.size().height](int64_t row) {
        Box above = whole_box(target.type().shape);
        above[axis].end = std::clamp<int64_t>(
            framing.top + 1 + ceil_divide((row + 1) * framing.scaled.height, height), 1,
            above[axis].end);
        if (target.pipe() != nullptr) target.bytes()->read(target.span_of(above).end, {});
      });
  try {
    write_planes(target);
  } catch (const std::exception& exception) {
    coverage_->abort(Error::from(exception));
    throw;
  }
}

void ImageRows::write_planes(const StoredTensor& target) {
  const int64_t depths = planes() / samples();
  for (int64_t plane = 0; plane < planes(); ++plane) {
    if (plane > 0) reader_.go_to_plane(plane);
    held_rows_ = {};
    write_blocks(target.samples({plane / depths, (plane / depths) + 1}), plane % depths);
  }
}

void ImageRows::write_blocks(const StoredTensor& target, int64_t depth) {
  Resampler resampler(reader_.size(), framing_.scaled, config_.filter, framing_.columns());
  const size_t row_axis = input_.axes(0).row;
  const int64_t height = framing_.canvas.height;
  for (Interval rows; rows.end < height;) {
    rows = {rows.end, std::min(rows.end + rows_per_block(), height)};
    const Interval shown = framing_.rows(rows);
    Raster raster = held_;
    raster.pixels = Tensor({held_.pixels.dtype(), {0, 0, held_.channels()}});
    if (shown.size() > 0) {
      hold(resampler.rows_read(shown));
      raster.pixels = resampler.apply(held_.pixels, held_rows_.begin, shown);
    }
    View block = View::row_major(target.type());
    if (input_.is_volume) block.region[row_axis - 1] = {depth, depth + 1};
    block.region[row_axis] = rows;
    const AxisOrder block_order = keeps_samples() ? order() : target.order();
    block.strides = dense_strides(block.shape(), block_order);
    const std::pair corner{framing_.top + shown.begin - rows.begin,
                           framing_.left + framing_.columns().begin};
    const ImageSize canvas{rows.size(), framing_.canvas.width};
    Tensor values;
    if (keeps_samples()) {
      values = framed(raster.pixels, corner, canvas, config_.pad_value);
    } else {
      values = Tensor({DType::Float32, block.shape()});
      normalize(raster, corner, canvas, value_range_for(input_, config_), config_,
                block_order == order(), values.elements<float>().data());
      values = as_input_type(values, input_.dtype);
    }
    if (Pipe* pipe = target.pipe()) pipe->wait_until_writable();
    target.write(block, values.data());
    target.publish(block.region);
  }
  // A file that is cut short is an error even below the crop.
  hold({reader_.size().height, reader_.size().height});
}

PreparedImages prepare_images(const std::vector<std::string_view>& files, const ImageInput& input,
                              const Preprocess& config, const ReadOptions& options) {
  const int64_t max_pixels = options.limit.most;
  PreparedImages prepared;
  const int64_t count = std::ssize(files);
  bool mixes_types = false;
  for (int64_t i = 0; i < count && !mixes_types; ++i) {
    with_context(text("image {}", i), [&] {
      // First, so that it goes after the decoder.
      std::shared_ptr<void> memory;
      ImageRows rows(bytes_of(files[i]), input, config, options);
      const TensorType type = rows.type(count);
      if (count > 1 && rows.samples() > 1)
        reject("it is a stack of {} planes, so it must be sent by itself", rows.planes());
      if (element_count({count, rows.planes(), rows.size().height, rows.size().width}) >
          max_pixels) {
        fail(Code::ResourceExhausted, "{} images of {} pixels are past --max-image-pixels ({})",
             count * rows.planes(), format_size(rows.size()), max_pixels);
      }
      if (options.reserve)
        memory = options.reserve(rows.working_bytes(), i == 0 ? type.bytes() : 0);
      if (i == 0) {
        prepared.tensor = Tensor(type);
        prepared.description = rows.description();
      } else if (type.dtype != prepared.tensor.dtype()) {
        mixes_types = true;
        return;
      } else if (type != prepared.tensor.type()) {
        reject(
            "it makes a batch of {}, but the first image makes {}; send images of one size, or "
            "set `resize` in image.pbtxt",
            format_shape(type.shape), format_shape(prepared.tensor.shape()));
      }
      rows.write_to(StoredTensor(prepared.tensor).samples({i, i + rows.samples()}));
      prepared.sources.append_range(rows.provenance());
    });
  }
  if (!mixes_types) return prepared;
  ReadOptions as_floats = options;
  as_floats.keeps_samples = false;
  return prepare_images(files, input, config, as_floats);
}

}  // namespace convserve
