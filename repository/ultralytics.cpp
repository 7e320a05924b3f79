#include "repository/ultralytics.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "imaging/image_input.h"

namespace convserve {
namespace {

constexpr float kLetterboxGrey = 114;
// What their own predictor uses.
constexpr float kMostOverlap = 0.7F;

// Takes what follows a backslash in a Python string.
std::string take_escape(std::string_view& rest) {
  const char kind = rest.front();
  rest.remove_prefix(1);
  const size_t letter = std::string_view("xuU").find(kind);
  if (letter == std::string_view::npos) {
    const size_t control = std::string_view("tnr").find(kind);
    return {control == std::string_view::npos ? kind : "\t\n\r"[control]};
  }
  const std::string_view digits = rest.substr(0, size_t{2} << letter);
  rest.remove_prefix(digits.size());
  uint32_t code = 0;
  std::from_chars(digits.begin(), digits.end(), code, 16);
  return utf8_of(code);
}

// The strings and the whole numbers in a Python list or dictionary, in order.
std::pair<std::vector<std::string>, Index> read_literals(std::string_view rest) {
  std::vector<std::string> strings;
  Index numbers;
  while (!rest.empty()) {
    const char first = rest.front();
    if (std::isdigit(static_cast<unsigned char>(first)) != 0) {
      rest = {std::from_chars(rest.begin(), rest.end(), numbers.emplace_back()).ptr, rest.end()};
      continue;
    }
    rest.remove_prefix(1);
    if (first != '\'' && first != '"') continue;
    std::string& string = strings.emplace_back();
    for (;;) {
      if (rest.size() < 2) reject("a string does not end");
      const char next = rest.front();
      rest.remove_prefix(1);
      if (next == first) break;
      string += next == '\\' ? take_escape(rest) : std::string{next};
    }
  }
  return {strings, numbers};
}

std::vector<std::string> read_names(std::string_view written) {
  const auto [strings, keys] = read_literals(written);
  if (strings.empty() || (!keys.empty() && keys.size() != strings.size())) {
    reject("they are no list of strings");
  }
  std::vector<std::string> names(strings.size());
  for (size_t i = 0; i < strings.size(); ++i) {
    const size_t index = keys.empty() ? i : keys[i];
    if (index >= names.size()) reject("class {} is past the last of {}", index, names.size());
    names[index] = as_utf8(strings[i]);
  }
  return names;
}

}  // namespace

std::optional<UltralyticsExport> UltralyticsExport::of(
    const std::map<std::string, std::string>& metadata) {
  const auto value = [&](const std::string& key) {
    return metadata.contains(key) ? metadata.at(key) : "";
  };
  UltralyticsExport found;
  // YOLOv5's exporter writes only these two.
  found.is_yolov5_ =
      metadata.size() == 2 && metadata.contains("stride") && metadata.contains("names");
  if (value("author") != "Ultralytics" && !found.is_yolov5_) return std::nullopt;
  found.task_ = value("task");
  found.names_ = with_context("its class names", [&] { return read_names(value("names")); });
  const Index sides = read_literals(value("imgsz")).second;
  if (!sides.empty() && std::ranges::min(sides) > 0 &&
      std::ranges::max(sides) <= kLongestConfiguredSide) {
    found.size_ = {sides.front(), sides.back()};
  }
  found.is_end_to_end_ = value("end2end") == "True" || value("args").contains("'nms': True");
  std::string description = value("description");
  std::erase(description, '-');
  found.is_transformer_ = description.contains("RTDETR") || description.contains("rtdetr");
  return found;
}

void UltralyticsExport::complete(ImageConfig& config, const Port& input) const {
  Preprocess& steps = config.preprocess;
  const std::optional<ImageInput> image = ImageInput::of(input, {});
  if (!image || config.any_size || config.tiles || steps.resize || steps.resize_shorter_side ||
      steps.center_crop)
    return;
  const bool is_fixed = std::min(image->size.height, image->size.width) != kDynamic;
  const std::optional<ImageSize> size = is_fixed ? image->size : size_;
  if (!size || !image->takes(*size)) return;
  if (classifies() && size->height == size->width) {
    steps.resize_shorter_side = size->height;
    steps.center_crop = size;
    return;
  }
  steps.resize = size;
  steps.letterbox = !is_transformer_ && !classifies();
  steps.pad_value = kLetterboxGrey;
}

std::optional<ObjectsConfig> UltralyticsExport::objects_in(const Port& output) const {
  const Shape shape = output.shape.value_or(Shape{});
  const bool has_boxes = is_yolov5_ || task_ == "detect" || task_ == "segment" || task_ == "pose";
  if (!has_boxes || shape.size() != 3) return std::nullopt;
  const int64_t classes = std::ssize(names_);
  ObjectsConfig config{
      .iou_threshold = kMostOverlap, .has_objectness = is_yolov5_, .class_count = classes};
  if (is_yolov5_) {
    config.iou_threshold.reset();
    return config;
  }
  // Older exports of YOLOv10 show it only by their shape.
  const bool gives_rows = is_end_to_end_ || (shape[2] == 6 && shape[1] != 4 + classes);
  if (is_transformer_) {
    config.box_format = BoxFormat::Centre;
    config.is_normalized = true;
    config.iou_threshold = 1;
  }
  if (is_transformer_ && classes == 2) {
    reject(
        "with two classes, its rows may hold two scores or a score and a class; give image.pbtxt "
        "an `objects`");
  }
  if (gives_rows) {
    config.layout = HeadLayout::Rows;
    config.iou_threshold.reset();
  }
  return config;
}

}  // namespace convserve
