#include "repository/config/image_config_file.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "image_config.pb.h"
#include "repository/config/text_proto.h"

namespace convserve {
namespace {

int64_t side(uint32_t length, std::string_view field) {
  if (length < 1 || length > kLongestConfiguredSide)
    reject("{} must be from 1 to {}, not {}", field, kLongestConfiguredSide, length);
  return length;
}

template <class Sized>
ImageSize size_in(const Sized& proto, std::string_view block) {
  return {side(proto.height(), text("{}.height", block)),
          side(proto.width(), text("{}.width", block))};
}

// The schema's enumerations have the same order as ours. Text format also takes bare numbers.
template <class Enumeration>
Enumeration choice(int number, Enumeration last, std::string_view field) {
  if (number < 0 || number > static_cast<int>(last)) reject("{} cannot be {}", field, number);
  return static_cast<Enumeration>(number);
}

template <class Proto>
void check_mean_and_std(const Proto& proto) {
  if (!std::ranges::all_of(proto.mean(), [](float mean) { return std::isfinite(mean); }) ||
      !std::ranges::all_of(proto.std(), [](float value) { return std::isnormal(value); })) {
    reject("mean and std must be finite, and std not 0");
  }
}

Preprocess import_preprocess(const v1::Preprocess& proto) {
  Preprocess config{.picked_channels = {proto.bands().begin(), proto.bands().end()},
                    .letterbox = proto.resize().letterbox(),
                    .pad_value = proto.resize().pad_value(),
                    .filter = choice(proto.filter(), ResizeFilter::Nearest, "filter"),
                    .value_range = choice(proto.value_range(), ValueRange::Raw, "value_range"),
                    .mean = {proto.mean().begin(), proto.mean().end()},
                    .deviation = {proto.std().begin(), proto.std().end()}};
  if (proto.has_resize_shorter_side()) {
    config.resize_shorter_side = side(proto.resize_shorter_side(), "resize_shorter_side");
  }
  if (proto.has_page()) config.page = proto.page();
  config.reverses_axes =
      choice(proto.voxel_order(), v1::Preprocess::XYZ, "voxel_order") == v1::Preprocess::XYZ;
  if (proto.has_resize()) config.resize = size_in(proto.resize(), "resize");
  if (proto.has_center_crop()) config.center_crop = size_in(proto.center_crop(), "center_crop");
  check_mean_and_std(proto);
  return config;
}

ObjectsConfig import_objects(const v1::Objects& proto) {
  ObjectsConfig config{.layout = choice(proto.layout(), HeadLayout::Separate, "layout"),
                       .is_normalized = proto.normalized(),
                       .boxes = proto.boxes(),
                       .scores = proto.scores(),
                       .classes = proto.classes()};
  if (proto.has_score_threshold()) config.score_threshold = proto.score_threshold();
  if (proto.has_iou_threshold()) config.iou_threshold = proto.iou_threshold();
  if (proto.has_max_objects()) config.max_objects = side(proto.max_objects(), "max_objects");
  if (proto.has_objectness()) config.has_objectness = proto.objectness();
  if (proto.has_class_count()) config.class_count = side(proto.class_count(), "class_count");
  if (proto.has_box_format()) {
    config.box_format = choice(proto.box_format(), BoxFormat::CornersRowsFirst, "box_format");
  }
  for (const float fraction : {config.score_threshold, proto.iou_threshold()}) {
    if (!(fraction >= 0 && fraction <= 1)) {
      reject("score_threshold and iou_threshold must be from 0 to 1, not {}", fraction);
    }
  }
  if (config.layout != HeadLayout::Separate &&
      !(config.boxes + config.scores + config.classes).empty()) {
    reject("boxes, scores and classes are for the layout SEPARATE");
  }
  if (config.layout != HeadLayout::Yolo && config.has_objectness.has_value())
    reject("objectness is for the layout YOLO");
  return config;
}

Postprocess import_postprocess(const v1::Postprocess& proto) {
  if (proto.has_threshold() && proto.argmax()) reject("threshold and argmax cannot both be given");
  if (!std::isfinite(proto.threshold())) reject("threshold must be finite");
  check_mean_and_std(proto);
  Postprocess config{
      .output = proto.output(),
      .to_image_size = proto.to_image_size(),
      .activation = choice(proto.activation(), Activation::Softmax, "activation"),
      .threshold = proto.has_threshold() ? std::optional(proto.threshold()) : std::nullopt,
      .argmax = proto.argmax(),
      .mean = {proto.mean().begin(), proto.mean().end()},
      .deviation = {proto.std().begin(), proto.std().end()},
      .picked_channels = {proto.bands().begin(), proto.bands().end()}};
  if (proto.has_value_range()) {
    config.value_range = choice(proto.value_range(), ValueRange::Raw, "value_range");
  }
  if (!proto.has_objects()) return config;
  config.objects = import_objects(proto.objects());
  // Boxes are always in the image's pixels, so to_image_size is true of them already.
  v1::Postprocess rest = proto;
  rest.clear_objects();
  rest.clear_activation();
  rest.clear_to_image_size();
  if (config.objects->layout != HeadLayout::Separate) rest.clear_output();
  if (rest.ByteSizeLong() > 0) {
    reject(
        "beside `objects`, a postprocess block takes only `activation`, and `output` unless the "
        "layout is SEPARATE");
  }
  return config;
}

Tiling import_tiles(const v1::Tiles& proto) {
  Tiling tiles{.blend = choice(proto.blend(), Blend::Constant, "blend")};
  for (const uint32_t length : proto.size()) tiles.size.push_back(side(length, "a tile's size"));
  if (proto.has_overlap()) tiles.overlap = proto.overlap();
  if (!(tiles.overlap >= 0 && tiles.overlap < 1))
    reject("overlap is a fraction of a tile, from 0 to below 1, not {}", tiles.overlap);
  return tiles;
}

}  // namespace

ImageConfig read_image_config(const std::filesystem::path& file) {
  return with_context(file.filename().string(), [&] {
    v1::ImageConfig proto;
    read_text_proto(file, proto);
    ImageConfig config{.preprocess = import_preprocess(proto.preprocess()),
                       .any_size = proto.any_size()};
    for (const v1::Postprocess& block : proto.postprocess()) {
      config.postprocess.push_back(import_postprocess(block));
    }
    if (proto.has_pad_to_multiple()) {
      config.pad_to_multiple = side(proto.pad_to_multiple(), "pad_to_multiple");
    }
    if (proto.has_tiles()) config.tiles = import_tiles(proto.tiles());
    if (config.tiles && config.pad_to_multiple)
      reject("tiles have one size, so they take no pad_to_multiple");
    return config;
  });
}

bool is_image_config(const std::filesystem::path& file) {
  constexpr uintmax_t kLargest = 1 << 16;
  std::error_code not_regular;
  if (std::filesystem::file_size(file, not_regular) > kLargest) return false;
  v1::ImageConfig proto;
  try {
    read_text_proto(file, proto);
  } catch (const Error&) {
    return false;
  }
  return proto.ByteSizeLong() > 0;
}

}  // namespace convserve
