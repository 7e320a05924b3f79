#include "imaging/objects.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "graph/ops/host.h"

namespace convserve {
namespace {

constexpr int64_t kBoxNumbers = 4;

// Where a YOLO head keeps what. Each anchor has a box, perhaps an objectness, and class scores.
struct YoloColumns {
  // The other is that of the anchors.
  size_t axis = 1;
  bool has_objectness = false;
  int64_t classes = 0;

  int64_t first_class() const { return kBoxNumbers + (has_objectness ? 1 : 0); }
};

// YOLOv8 and later put the anchors last and have no objectness. The earlier ones do the opposite.
YoloColumns find_columns(const Head& head, const Shape& shape) {
  const ObjectsConfig& config = head.config;
  const int64_t classes = config.class_count.value_or(std::ssize(head.labels));
  if (classes == 0) {
    const size_t axis = shape[1] <= shape[2] ? 1 : 2;
    if (axis == 2 && !config.has_objectness.has_value()) {
      reject(
          "{} may or may not have an objectness after each box; set `objectness` in `objects`, or "
          "add labels.txt",
          format_shape(shape));
    }
    YoloColumns columns{axis, config.has_objectness.value_or(false)};
    columns.classes = shape[axis] - columns.first_class();
    if (columns.classes < 1) reject("{} has no room for a box and a score", format_shape(shape));
    return columns;
  }
  for (const bool allows_more : {false, config.class_count && config.has_objectness.has_value()}) {
    for (const YoloColumns columns : {YoloColumns{1, false, classes},
                                      {2, true, classes},
                                      {2, false, classes},
                                      {1, true, classes}}) {
      const int64_t spare = shape[columns.axis] - columns.first_class() - classes;
      const bool is_usual = columns.has_objectness == (columns.axis == 2);
      if (config.has_objectness.value_or(columns.has_objectness) == columns.has_objectness &&
          (spare == 0 || (allows_more && is_usual && spare > 0))) {
        return columns;
      }
    }
  }
  reject(
      "{} does not hold a box and {} class scores for each anchor; check the labels, or set "
      "`class_count` and `objectness` if more numbers follow the scores",
      format_shape(shape), classes);
}

// Some numbers for each candidate of each image.
class Table {
 public:
  // The tensor's axes are the images, if `has_images`, the candidates, and perhaps the numbers.
  Table(const Tensor& given, bool has_images, bool is_transposed = false)
      : values_(given.converted(DType::Float32)), sizes_(given.shape()) {
    if (!has_images) sizes_.insert(sizes_.begin(), 1);
    sizes_.resize(3, 1);
    steps_ = {sizes_[1] * sizes_[2], sizes_[2], 1};
    if (!is_transposed) return;
    std::swap(sizes_[1], sizes_[2]);
    std::swap(steps_[1], steps_[2]);
  }

  int64_t images() const { return sizes_[0]; }
  int64_t candidates() const { return sizes_[1]; }
  int64_t numbers() const { return sizes_[2]; }

  float at(int64_t image, int64_t candidate, int64_t number) const {
    const auto* const values = reinterpret_cast<const float*>(values_.data());
    return values[(image * steps_[0]) + (candidate * steps_[1]) + (number * steps_[2])];
  }

 private:
  Tensor values_;
  Shape sizes_;
  std::array<int64_t, 3> steps_{};
};

// Every layout, as the columns of tables.
class Candidates {
 public:
  Candidates(const Head& head, std::span<const Tensor> outputs)
      : head_(head), boxes_(outputs[0], outputs[0].shape().size() == 3), scores_(boxes_) {
    const bool has_images = outputs[0].shape().size() == 3;
    switch (head.config.layout) {
      case HeadLayout::Yolo: {
        const YoloColumns columns = find_columns(head, outputs[0].shape());
        boxes_ = scores_ = Table(outputs[0], true, columns.axis == 1);
        score_columns_ = {columns.first_class(), columns.first_class() + columns.classes};
        has_objectness_ = columns.has_objectness;
        break;
      }
      case HeadLayout::Rows:
        score_columns_ = {kBoxNumbers, kBoxNumbers + 1};
        classes_ = boxes_;
        class_column_ = kBoxNumbers + 1;
        break;
      case HeadLayout::Separate:
        scores_ = Table(outputs[1], has_images);
        score_columns_ = {0, scores_.numbers()};
        if (outputs.size() > 2) classes_.emplace(outputs[2], has_images);
    }
  }

  int64_t images() const { return boxes_.images(); }

  // Those that pass the threshold, in the pixels of the model's input.
  std::vector<FoundObject> of(int64_t image, ImageSize input, float least_score) const {
    std::vector<FoundObject> found;
    for (int64_t i = 0; i < boxes_.candidates(); ++i) {
      FoundObject object = best_class(image, i);
      if (!(object.score > least_score)) continue;
      if (classes_) object.index = as_class(classes_->at(image, i, class_column_));
      if (!head_.labels.empty() && object.index >= std::ssize(head_.labels)) {
        reject(
            "it found class {}, but there are only {} labels; give labels.txt a line for each "
            "class from 0 up",
            object.index, head_.labels.size());
      }
      object.box = corners(image, i, input);
      const auto is_finite = [](float x) { return std::isfinite(x); };
      if (std::ranges::all_of(object.box, is_finite)) found.push_back(object);
    }
    return found;
  }

 private:
  static int64_t as_class(float number) {
    if (!(number >= 0 && number < 0x1p24F) || number != std::floor(number)) {
      reject("it gives {} as a class; check the `layout` of `objects`", number);
    }
    return static_cast<int64_t>(number);
  }

  FoundObject best_class(int64_t image, int64_t candidate) const {
    const auto score = [&](int64_t column) { return scores_.at(image, candidate, column); };
    const int64_t first = score_columns_.begin;
    const int64_t classes =
        std::min(score_columns_.size(), head_.config.class_count.value_or(INT64_MAX));
    FoundObject best{.score = -INFINITY};
    for (int64_t i = 0; i < classes; ++i) {
      if (score(first + i) > best.score) best = {i, score(first + i)};
    }
    const auto sigmoid = [&](float x) {
      return head_.activation == Activation::Sigmoid ? 1 / (1 + std::exp(-x)) : x;
    };
    if (head_.activation == Activation::Softmax) {
      float total = 0;
      for (int64_t i = first; i < score_columns_.end; ++i) total += std::exp(score(i) - best.score);
      best.score = 1 / total;
    }
    best.score = sigmoid(best.score) * (has_objectness_ ? sigmoid(score(kBoxNumbers)) : 1);
    return best;
  }

  std::array<float, 4> corners(int64_t image, int64_t candidate, ImageSize input) const {
    const ObjectsConfig& config = head_.config;
    std::array<float, 4> box{};
    for (size_t i = 0; i < box.size(); ++i) box[i] = boxes_.at(image, candidate, std::ptrdiff_t(i));
    const auto [a, b, c, d] = box;
    switch (config.box_format.value_or(config.layout == HeadLayout::Yolo ? BoxFormat::Centre
                                                                         : BoxFormat::Corners)) {
      case BoxFormat::Centre: box = {a - (c / 2), b - (d / 2), a + (c / 2), b + (d / 2)}; break;
      case BoxFormat::CornersRowsFirst: box = {b, a, d, c}; break;
      case BoxFormat::Corners: break;
    }
    for (size_t i = 0; config.is_normalized && i < box.size(); ++i) {
      box[i] *= static_cast<float>(i % 2 == 0 ? input.width : input.height);
    }
    return box;
  }

  const Head& head_;
  Table boxes_;
  Table scores_;
  Interval score_columns_;
  bool has_objectness_ = false;
  // Without it, the class is the one with the best score.
  std::optional<Table> classes_;
  int64_t class_column_ = 0;
};

// Non-maximum suppression, within each class.
std::vector<FoundObject> suppress(const std::vector<FoundObject>& found, float most_overlap) {
  std::map<int64_t, std::vector<FoundObject>> by_class;
  for (const FoundObject& object : found) by_class[object.index].push_back(object);
  const Tensor all = Tensor::from_integers({DType::Int64, {}}, {INT32_MAX});
  const Tensor overlap = Tensor::from_reals({DType::Float32, {}}, {most_overlap});
  std::vector<FoundObject> kept;
  for (const auto& [index, rivals] : by_class) {
    Tensor boxes({DType::Float32, {1, std::ssize(rivals), kBoxNumbers}});
    Tensor scores({DType::Float32, {1, 1, std::ssize(rivals)}});
    for (size_t i = 0; i < rivals.size(); ++i) {
      std::ranges::copy(rivals[i].box, &boxes.elements<float>()[i * kBoxNumbers]);
      scores.elements<float>()[i] = rivals[i].score;
    }
    Arguments arguments;
    for (const Tensor* input : {&std::as_const(boxes), &std::as_const(scores), &all, &overlap}) {
      arguments.add(input->type(), input);
    }
    NonMaxSuppression op;
    op.resolve(arguments);
    const std::span<const int64_t> chosen = op.result.elements<int64_t>();
    for (size_t i = 2; i < chosen.size(); i += 3) kept.push_back(rivals[chosen[i]]);
  }
  return kept;
}

}  // namespace

bool move_to_image(FoundObject& object, const ImagePlace& place) {
  const ImageMapping& mapping = place.mapping;
  for (size_t i = 0; i < object.box.size(); ++i) {
    const bool is_x = i % 2 == 0;
    const double position = is_x ? (object.box[i] * mapping.scale_x) + mapping.offset_x
                                 : (object.box[i] * mapping.scale_y) + mapping.offset_y;
    const auto side = static_cast<double>(is_x ? place.image.width : place.image.height);
    object.box[i] = static_cast<float>(std::clamp(position, 0.0, side));
  }
  return object.box[0] < object.box[2] && object.box[1] < object.box[3];
}

void Head::check(std::span<const Shape> outputs) const {
  const Shape& first = outputs[0];
  const auto agree = [](int64_t a, int64_t b) { return a == b || std::min(a, b) == kDynamic; };
  const bool is_a_table = first.size() == 2 || first.size() == 3;
  if (config.layout == HeadLayout::Yolo) {
    if (first.size() != 3) reject("a YOLO head has 3 axes, but it is {}", format_shape(first));
    if (std::min(first[1], first[2]) != kDynamic) find_columns(*this, first);
  } else if (config.layout == HeadLayout::Rows) {
    if (!is_a_table || (first.back() != kDynamic && first.back() < kBoxNumbers + 2)) {
      reject("ROWS needs a box, a score and a class in each row, but it is {}",
             format_shape(first));
    }
  } else if (!is_a_table || !agree(first.back(), kBoxNumbers)) {
    reject("the boxes must be [count, 4] or [images, count, 4], but are {}", format_shape(first));
  }
  for (const Shape& other : outputs.subspan(1)) {
    const bool has_one_number =
        other.size() + 1 == first.size() ||
        (other.size() == first.size() && (outputs.size() == 2 || agree(other.back(), 1)));
    if (!has_one_number || !std::equal(first.begin(), first.end() - 1, other.begin(), agree)) {
      reject("the boxes {} and their scores or classes {} do not match", format_shape(first),
             format_shape(other));
    }
  }
}

std::vector<std::vector<FoundObject>> Head::find_objects(std::span<const Tensor> outputs,
                                                         std::span<const ImagePlace> places,
                                                         float least_score) const {
  constexpr float kYoloOverlap = 0.45F;
  std::vector<Shape> shapes(outputs.size());
  std::ranges::transform(outputs, shapes.begin(), &Tensor::shape);
  check(shapes);
  const Candidates candidates(*this, outputs);
  if (candidates.images() != std::ssize(places)) {
    reject("the result is for {} images, but {} came", candidates.images(), places.size());
  }
  std::vector<std::vector<FoundObject>> all;
  for (const ImagePlace& place : places) {
    std::vector<FoundObject> found = candidates.of(std::ssize(all), place.input, least_score);
    if (config.iou_threshold || config.layout == HeadLayout::Yolo) {
      found = suppress(found, config.iou_threshold.value_or(kYoloOverlap));
    }
    std::ranges::stable_sort(found, std::greater{}, &FoundObject::score);
    std::vector<FoundObject>& kept = all.emplace_back();
    for (FoundObject& object : found) {
      if (std::ssize(kept) == config.max_objects) break;
      if (move_to_image(object, place)) kept.push_back(object);
    }
  }
  return all;
}

}  // namespace convserve
