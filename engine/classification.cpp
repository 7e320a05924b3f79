#include "engine/classification.h"

#include <algorithm>

#include "base/text.h"
#include "imaging/postprocess.h"

namespace convserve {
namespace {

constexpr int64_t kMostClasses = 1'000'000;

int64_t samples_in(const Shape& shape, bool batches) {
  return batches && !shape.empty() ? shape[0] : 1;
}

int64_t classes_in(const Shape& shape, bool batches) {
  return element_count(shape) / std::max<int64_t>(samples_in(shape, batches), 1);
}

}  // namespace

void require_classes(const ServedTensor& output, const Shape& result, bool batches) {
  const int64_t classes = classes_in(result, batches);
  if (classes > kMostClasses) {
    reject("classification takes at most {} values, but it has {}; for a mask, use argmax",
           kMostClasses, classes);
  }
  if (!output.labels_file.empty() && classes > 0 && classes != std::ssize(output.labels)) {
    const bool may_be_a_batch = !batches && result.size() > 1 && result[0] > 1;
    reject("it has {} classes, but {} has {} labels; {}", classes, in_quotes(output.labels_file),
           output.labels.size(),
           may_be_a_batch ? "set max_batch_size, so that each sample is classified by itself"
                          : "give it one line for each class, in order");
  }
}

WireTensor classify(const ServedTensor& output, const Tensor& result, int64_t count, bool batches) {
  const int64_t samples = samples_in(result.shape(), batches);
  const int64_t classes = classes_in(result.shape(), batches);
  const std::vector<double> values = result.reals();
  std::vector<std::string> entries;
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (const Score& score :
         top_scores(std::span(values).subspan(sample * classes, classes), count)) {
      std::string entry =
          text("{:.{}f}:{}", score.value, is_floating(result.dtype()) ? 6 : 0, score.index);
      if (!output.labels.empty()) entry += ":" + output.labels[score.index];
      entries.push_back(std::move(entry));
    }
  }
  Shape shape = {std::min(count, classes)};
  if (batches) shape.insert(shape.begin(), samples);
  return WireTensor::of_strings(output.port.name, shape, entries);
}

}  // namespace convserve
