#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/geometry/image_size.h"

namespace convserve {

enum class ValueRange : uint8_t { Unit, Byte, Raw };
enum class ResizeFilter : uint8_t { Bilinear, Bicubic, Nearest };
enum class Activation : uint8_t { None, Sigmoid, Softmax };

// For `mean` and `std`, which have no value, one, or one for each channel.
inline float per_channel(const std::vector<float>& values, int64_t channel, float fallback) {
  return values.empty() ? fallback : values[values.size() == 1 ? 0 : channel];
}

// In order of application.
struct Preprocess {
  // The config calls them `bands`, as GDAL does.
  std::vector<int64_t> picked_channels;
  std::optional<int64_t> resize_shorter_side;
  std::optional<ImageSize> resize;
  bool letterbox = false;
  // On a scale of 0 to 255, whatever the file's depth; in the file's own values for Raw.
  float pad_value = 0;
  ResizeFilter filter = ResizeFilter::Bilinear;
  std::optional<ImageSize> center_crop;
  ValueRange value_range = ValueRange::Unit;
  std::vector<float> mean;
  std::vector<float> deviation;
};

// In order of application. From `mean` on, it is for a result that is encoded as a picture.
struct Postprocess {
  // Empty if the block names none.
  std::string output;
  Activation activation = Activation::None;
  std::optional<float> threshold;
  bool argmax = false;
  std::vector<float> mean;
  std::vector<float> deviation;
  std::optional<ValueRange> value_range;
  // The config calls them `bands`, as GDAL does.
  std::vector<int64_t> picked_channels;
};

// A model's image.pbtxt.
struct ImageConfig {
  Preprocess preprocess;
  std::vector<Postprocess> postprocess;
  bool any_size = false;
  // Inferred if it is not given.
  std::optional<int64_t> pad_to_multiple;
};

}  // namespace convserve
