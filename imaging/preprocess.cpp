#include "imaging/preprocess.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/error.h"
#include "graph/text.h"
#include "imaging/bands.h"
#include "imaging/codec.h"
#include "imaging/resample.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

// The image is resized to `scaled`, and its corner put at (top, left) of a canvas, which it may
// overhang or leave partly bare.
struct Framing {
  ImageSize scaled;
  ImageSize canvas;
  int64_t top = 0;
  int64_t left = 0;

  Interval rows() const { return Interval{-top, canvas.height - top}.clipped(scaled.height); }
  Interval columns() const { return Interval{-left, canvas.width - left}.clipped(scaled.width); }
};

std::string format_size(ImageSize size) {
  const auto side = [](int64_t length) {
    return length == kDynamic ? "any" : std::to_string(length);
  };
  return side(size.width) + "x" + side(size.height);
}

std::string format_numbers(const std::vector<float>& numbers) {
  std::vector<std::string> parts;
  parts.reserve(numbers.size());
  for (const float number : numbers) parts.push_back(text("{}", number));
  return "[" + join(parts) + "]";
}

bool fits(ImageSize size, const ImageInput& input) {
  return (input.size.height == kDynamic || input.size.height == size.height) &&
         (input.size.width == kDynamic || input.size.width == size.width);
}

// Halves go to the even side, as in Python, so that crops land where torchvision's do.
int64_t round_to_even(double value) { return std::llrint(value); }

Framing resized(ImageSize size, const ImageInput& input, const Preprocess& config) {
  ImageSize target = config.resize.value_or(size);
  if (config.resize_shorter_side) {
    const int64_t shorter = std::min(size.height, size.width);
    target = {*config.resize_shorter_side * size.height / shorter,
              *config.resize_shorter_side * size.width / shorter};
  } else if (!config.resize && !config.center_crop && input.may_resize_to_fit) {
    if (input.size.height != kDynamic) target.height = input.size.height;
    if (input.size.width != kDynamic) target.width = input.size.width;
  }
  if (!config.letterbox) return {.scaled = target, .canvas = target};

  const auto real = [](int64_t length) { return static_cast<double>(length); };
  const double scale =
      std::min(real(target.height) / real(size.height), real(target.width) / real(size.width));
  const ImageSize scaled{std::max<int64_t>(round_to_even(real(size.height) * scale), 1),
                         std::max<int64_t>(round_to_even(real(size.width) * scale), 1)};
  return {scaled, target, (target.height - scaled.height) / 2, (target.width - scaled.width) / 2};
}

Framing frame(ImageSize size, const ImageInput& input, const Preprocess& config) {
  Framing framing = resized(size, input, config);
  if (const std::optional<ImageSize>& crop = config.center_crop) {
    if (crop->height > framing.canvas.height || crop->width > framing.canvas.width) {
      reject("center_crop needs at least {} pixels, but the image is {}", format_size(*crop),
             format_size(framing.canvas));
    }
    framing.top -= round_to_even(static_cast<double>(framing.canvas.height - crop->height) / 2);
    framing.left -= round_to_even(static_cast<double>(framing.canvas.width - crop->width) / 2);
    framing.canvas = *crop;
  }
  if (!fits(framing.canvas, input)) {
    reject(
        "the model takes {} pixels, but the image is {}; set `resize` in image.pbtxt, or export "
        "the model with a dynamic height and width (`any_size` is not available yet)",
        format_size(input.size), format_size(framing.canvas));
  }
  return framing;
}

ImageMapping mapping_of(ImageSize size, const Framing& framing) {
  const double across = static_cast<double>(size.width) / static_cast<double>(framing.scaled.width);
  const double down = static_cast<double>(size.height) / static_cast<double>(framing.scaled.height);
  return {across, down, static_cast<double>(-framing.left) * across,
          static_cast<double>(-framing.top) * down};
}

// A model that takes integers wants the pixels' own levels, not 0 and 1.
ValueRange value_range_for(const ImageInput& input, const Preprocess& config) {
  const bool is_unit = config.value_range == ValueRange::Unit;
  return is_unit && !is_floating(input.dtype) ? ValueRange::Byte : config.value_range;
}

float per_channel(const std::vector<float>& values, int64_t channel, float fallback) {
  return values.empty() ? fallback : values[values.size() == 1 ? 0 : channel];
}

void require_per_channel(const Preprocess& config, int64_t channels) {
  for (const std::vector<float>* values : {&config.mean, &config.deviation}) {
    if (values->size() > 1 && channels != kDynamic && std::ssize(*values) != channels) {
      reject("mean and std need 1 or {} values, but got {}", channels, values->size());
    }
  }
}

// Writes one image of the batch.
void normalize(const Raster& raster, const Framing& framing, const ImageInput& input,
               const Preprocess& config, float* image) {
  const Tensor pixels =
      resample(raster.pixels, framing.scaled, config.filter, framing.rows(), framing.columns());
  const auto [height, width] = framing.canvas;
  const int64_t bands = raster.bands();
  const int64_t pixel_step = input.channels_last ? bands : 1;
  const ValueRange range = value_range_for(input, config);
  const double top_value = range == ValueRange::Unit ? 1 : 255;
  const auto divisor = static_cast<float>(range == ValueRange::Raw ? 1 : raster.white / top_value);
  const float padding = range == ValueRange::Unit ? config.pad_value / 255 : config.pad_value;
  const int64_t top = framing.top + framing.rows().begin;
  const int64_t left = framing.left + framing.columns().begin;

  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const int64_t columns = pixels.shape()[1];
    for (int64_t band = 0; band < bands; ++band) {
      const float mean = per_channel(config.mean, band, 0);
      const float deviation = per_channel(config.deviation, band, 1);
      float* plane = image + (band * (input.channels_last ? 1 : height * width));
      for (int64_t i = 0; config.letterbox && i < height * width; ++i) {
        plane[i * pixel_step] = (padding - mean) / deviation;
      }
      const T* from = pixels.elements<T>().data() + band;
      for (int64_t y = 0; y < pixels.shape()[0]; ++y, from += columns * bands) {
        float* to = plane + ((((top + y) * width) + left) * pixel_step);
        for (int64_t x = 0; x < columns; ++x) {
          to[x * pixel_step] = ((from[x * bands] / divisor) - mean) / deviation;
        }
      }
    }
  });
}

std::string describe(const Raster& file, int64_t channels, const Framing& framing,
                     const ImageInput& input, const Preprocess& config) {
  constexpr std::array kFilters = {"bilinear", "bicubic", "nearest"};
  constexpr std::array kRanges = {"values 0..1", "values 0..255", "raw values"};
  std::vector<std::string> steps = {text("{} pixels of {} {} band{}", format_size(file.size()),
                                         file.bands(), name_of(file.pixels.dtype()),
                                         file.bands() == 1 ? "" : "s")};
  if (!config.bands.empty()) {
    steps.push_back("bands " + format_shape(config.bands));
  } else if (channels != file.bands()) {
    steps.emplace_back(channels == 1 ? "converted to grey" : "converted to RGB");
  }
  if (framing.scaled != file.size()) {
    steps.push_back(text("resized to {} ({})", format_size(framing.scaled),
                         kFilters[std::to_underlying(config.filter)]));
  }
  if (config.letterbox && config.resize)
    steps.push_back("letterboxed to " + format_size(*config.resize));
  if (config.center_crop) steps.push_back("centre crop " + format_size(*config.center_crop));
  steps.emplace_back(kRanges[std::to_underlying(value_range_for(input, config))]);
  if (!config.mean.empty()) steps.push_back("mean " + format_numbers(config.mean));
  if (!config.deviation.empty()) steps.push_back("std " + format_numbers(config.deviation));
  steps.emplace_back(input.channels_last ? "NHWC" : "NCHW");
  return join(steps);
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

bool is_image_shaped(const Port& output, const ImageInput& input) {
  const Shape shape = output.shape.value_or(Shape{});
  if (shape.size() == 3) return ImageSize{shape[1], shape[2]} == input.size;
  return shape.size() == 4 && shape[2] != 1 && shape[input.channels_last ? 1 : 3] != 1;
}

}  // namespace

std::optional<ImageInput> ImageInput::of(const Port& input, const std::vector<Port>& outputs,
                                         std::optional<bool> channels_last) {
  if (!input.shape || input.shape->size() != 4) return std::nullopt;
  const Shape& shape = *input.shape;
  // The channels are whichever end is fixed, or else the smaller.
  const bool last = channels_last.value_or(
      shape[3] != kDynamic && (shape[1] == kDynamic || (shape[3] < shape[1] && shape[1] > 4)));
  ImageInput result{.dtype = input.dtype,
                    .channels_last = last,
                    .channels = shape[last ? 3 : 1],
                    .size = {shape[last ? 1 : 2], shape[last ? 2 : 3]}};
  result.may_resize_to_fit = std::ranges::none_of(
      outputs, [&](const Port& output) { return is_image_shaped(output, result); });
  return result;
}

void check_preprocess(const Preprocess& config, const ImageInput& input) {
  if (!config.bands.empty() && input.channels != kDynamic &&
      std::ssize(config.bands) != input.channels) {
    reject("`bands` picks {}, but the model takes {} channels", config.bands.size(),
           input.channels);
  }
  require_per_channel(config, input.channels);
  const std::optional<ImageSize> size = config.center_crop ? config.center_crop : config.resize;
  if (size && !fits(*size, input)) {
    reject("it makes images of {} pixels, but the model takes {}", format_size(*size),
           format_size(input.size));
  }
}

PreparedImages prepare_images(const std::vector<std::string_view>& files, const ImageInput& input,
                              const Preprocess& config, int64_t max_pixels) {
  PreparedImages prepared;
  for (size_t i = 0; i < files.size(); ++i) {
    with_context(text("image {}", i), [&] {
      const Raster file = decode_image(files[i], max_pixels);
      const Raster raster = select_bands(file, input.channels, config.bands);
      require_per_channel(config, raster.bands());
      const Framing framing = frame(raster.size(), input, config);
      const auto [height, width] = framing.canvas;
      const int64_t count = std::ssize(files);
      const Shape shape = input.channels_last ? Shape{count, height, width, raster.bands()}
                                              : Shape{count, raster.bands(), height, width};
      if (element_count({count, height, width}) > max_pixels) {
        fail(Code::ResourceExhausted, "{} images of {} pixels are past --max-image-pixels ({})",
             count, format_size(framing.canvas), max_pixels);
      }
      if (i == 0) {
        prepared.tensor = Tensor({DType::Float32, shape});
        prepared.description = describe(file, raster.bands(), framing, input, config);
      } else if (shape != prepared.tensor.shape()) {
        reject(
            "it makes a batch of {}, but the first image makes {}; send images of one size, or "
            "set `resize` in image.pbtxt",
            format_shape(shape), format_shape(prepared.tensor.shape()));
      }
      const int64_t image_size = prepared.tensor.size() / count;
      normalize(raster, framing, input, config, &prepared.tensor.elements<float>()[i * image_size]);
      prepared.mappings.push_back(mapping_of(raster.size(), framing));
    });
  }
  prepared.tensor = as_input_type(prepared.tensor, input.dtype);
  return prepared;
}

}  // namespace convserve
