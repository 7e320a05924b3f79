#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/geometry/image_size.h"

namespace convserve {

constexpr int64_t kLongestConfiguredSide = 1 << 20;

enum class ValueRange : uint8_t { Unit, Byte, Raw };
enum class ResizeFilter : uint8_t { Bilinear, Bicubic, Nearest };
enum class Activation : uint8_t { None, Sigmoid, Softmax };

// For `mean` and `std`, which have no value, one, or one for each channel.
inline float per_channel(const std::vector<float>& values, int64_t channel, float fallback) {
  return values.empty() ? fallback : values[values.size() == 1 ? 0 : channel];
}

// In order of application.
struct Preprocess {
  // The only plane of a stack that is read.
  std::optional<int64_t> page;
  // A volume's axes come in the order x, y, z.
  bool reverses_axes = false;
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

enum class HeadLayout : uint8_t { Yolo, Rows, Separate };
enum class BoxFormat : uint8_t { Corners, Centre, CornersRowsFirst };

// How a detector's outputs become objects. What is not given follows from the layout.
struct ObjectsConfig {
  HeadLayout layout = HeadLayout::Yolo;
  float score_threshold = 0.25F;
  std::optional<float> iou_threshold;
  std::optional<int64_t> max_objects;
  std::optional<bool> has_objectness;
  // Any numbers after that many class scores are passed over.
  std::optional<int64_t> class_count;
  std::optional<BoxFormat> box_format;
  // The boxes are in fractions of the input's size.
  bool is_normalized = false;
  // The names of a Separate layout's outputs.
  std::string boxes;
  std::string scores;
  std::string classes;
};

// In order of application. From `mean` on, it is for a result that is encoded as a picture.
struct Postprocess {
  // Empty if the block names none.
  std::string output;
  // Of the rest, only the activation goes with this.
  std::optional<ObjectsConfig> objects;
  bool to_image_size = false;
  Activation activation = Activation::None;
  std::optional<float> threshold;
  bool argmax = false;
  std::vector<float> mean;
  std::vector<float> deviation;
  std::optional<ValueRange> value_range;
  // The config calls them `bands`, as GDAL does.
  std::vector<int64_t> picked_channels;
};

enum class Blend : uint8_t { Gaussian, Constant };

// A sliding window.
struct Tiling {
  // For each axis of an image or a volume. A config leaves it out where the model fixes it.
  std::vector<int64_t> size;
  double overlap = 0.25;
  Blend blend = Blend::Gaussian;
};

// A model's image.pbtxt.
struct ImageConfig {
  Preprocess preprocess;
  std::vector<Postprocess> postprocess;
  bool any_size = false;
  // Inferred if it is not given.
  std::optional<int64_t> pad_to_multiple;
  std::optional<Tiling> tiles;
};

}  // namespace convserve
