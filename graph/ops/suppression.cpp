#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/ops/host.h"

namespace convserve {
namespace {

// Every box is compared with each that was kept before it. This many take some seconds.
constexpr int64_t kMostComparisons = int64_t{1} << 31;

// In float32, as other engines compute it, so that an overlap on the threshold falls their way.
struct Rectangle {
  float top;
  float left;
  float bottom;
  float right;

  static Rectangle of(std::span<const float> numbers, bool is_centred) {
    const auto [a, b, c, d] = std::tuple{numbers[0], numbers[1], numbers[2], numbers[3]};
    if (is_centred) return {b - (d / 2), a - (c / 2), b + (d / 2), a + (c / 2)};
    return {std::min(a, c), std::min(b, d), std::max(a, c), std::max(b, d)};
  }

  float area() const { return (bottom - top) * (right - left); }

  // Intersection over union.
  float overlap(const Rectangle& other) const {
    const Rectangle shared{std::max(top, other.top), std::max(left, other.left),
                           std::min(bottom, other.bottom), std::min(right, other.right)};
    if (shared.bottom <= shared.top || shared.right <= shared.left) return 0;
    return shared.area() / (area() + other.area() - shared.area());
  }
};

std::optional<double> setting(const Arguments& inputs, size_t i) {
  const std::vector<double> values = inputs.reals(i);
  if (values.size() > 1) reject("input {} must be one number", i);
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

// Best first, with ties in order.
Index ranked(std::span<const float> scores, std::optional<double> threshold) {
  Index boxes;
  for (int64_t box = 0; box < std::ssize(scores); ++box) {
    if (threshold ? scores[box] > *threshold : !std::isnan(scores[box])) boxes.push_back(box);
  }
  std::ranges::stable_sort(boxes, std::greater{}, [&](int64_t box) { return scores[box]; });
  return boxes;
}

}  // namespace

TensorType NonMaxSuppression::resolve(const Arguments& inputs) {
  const Shape& shape = inputs.shape(1);
  if (shape.size() != 3) reject("the scores need 3 axes, but are {}", format_shape(shape));
  const int64_t count = shape[2];
  inputs.require_shape(0, {shape[0], count, 4}, "boxes");
  const Tensor boxes = inputs.value(0).converted(DType::Float32);
  const Tensor scores = inputs.value(1).converted(DType::Float32);
  const double most = setting(inputs, 2).value_or(0);
  const double most_overlap = setting(inputs, 3).value_or(0);
  if (most_overlap < 0 || most_overlap > 1) {
    reject("iou_threshold must be from 0 to 1, not {}", most_overlap);
  }

  Index selected;
  int64_t comparisons = 0;
  for (int64_t list = 0; list * count < scores.size(); ++list) {
    const int64_t image = list / shape[1];
    std::vector<Rectangle> kept;
    for (const int64_t box :
         ranked(scores.elements<float>().subspan(list * count, count), setting(inputs, 4))) {
      if (static_cast<double>(kept.size()) >= most) break;
      const Rectangle candidate =
          Rectangle::of(boxes.elements<float>().subspan(4 * ((image * count) + box)), is_centred);
      const auto better = std::ranges::find_if(
          kept, [&](const Rectangle& other) { return candidate.overlap(other) > most_overlap; });
      comparisons += better - kept.begin();
      if (comparisons > kMostComparisons) {
        fail(Code::ResourceExhausted,
             "it would compare more than {} pairs of boxes; raise score_threshold, or lower "
             "max_output_boxes_per_class",
             kMostComparisons);
      }
      if (better != kept.end()) continue;
      kept.push_back(candidate);
      selected.insert(selected.end(), {image, list % shape[1], box});
    }
  }
  result = Tensor::from_integers({DType::Int64, {std::ssize(selected) / 3, 3}}, selected);
  return result.type();
}

}  // namespace convserve
