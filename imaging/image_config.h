#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace convserve {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

enum class ValueRange : uint8_t { Unit, Byte, Raw };
enum class ResizeFilter : uint8_t { Bilinear, Bicubic, Nearest };
enum class Activation : uint8_t { None, Sigmoid, Softmax };

// In order of application.
struct Preprocess {
  std::vector<int64_t> bands;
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

struct Postprocess {
  Activation activation = Activation::None;
  std::optional<float> threshold;
  bool argmax = false;
  ValueRange value_range = ValueRange::Unit;
  std::vector<int64_t> bands;
  // 8 or 16. Only a request sets it.
  std::optional<int64_t> bit_depth;
};

// A model's image.pbtxt.
struct ImageConfig {
  Preprocess preprocess;
  Postprocess postprocess;
  bool any_size = false;
  // Inferred if it is not given.
  std::optional<int64_t> pad_to_multiple;
};

}  // namespace convserve
