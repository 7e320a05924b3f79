#include "engine/objects_form.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace convserve {
namespace {

using Json = nlohmann::ordered_json;

double rounded(float value, double units) { return std::round(value * units) / units; }

std::string to_json(const std::vector<FoundObject>& found, const std::vector<std::string>& labels) {
  Json objects = Json::array();
  for (const FoundObject& object : found) {
    Json box = Json::array();
    for (const float edge : object.box) box.push_back(rounded(edge, 100));
    objects.push_back({{"index", object.index},
                       {"label", labels.empty() ? Json() : Json(labels[object.index])},
                       {"score", rounded(object.score, 1e6)},
                       {"box", std::move(box)}});
  }
  return Json{{"objects", std::move(objects)}}.dump();
}

}  // namespace

ObjectsForm::ObjectsForm(const Detector& detector, const OutputRequest& request, size_t position)
    : detector_(detector), score_threshold_(request.threshold), position_(position) {
  if (request.classification || request.argmax.value_or(false) || request.encoding) {
    reject("objects cannot be combined with classification, argmax or encoding");
  }
  if (!std::isfinite(score_threshold_.value_or(0))) reject("threshold must be finite");
}

void ObjectsForm::send(const std::vector<StoredTensor>& results,
                       const OutputForm::OpenSink& open) const {
  std::vector<Tensor> outputs;
  outputs.reserve(detector_.outputs.size());
  for (const size_t i : detector_.outputs) outputs.push_back(results[i].read_all());
  const Head& head = detector_.head;
  const auto least_score =
      static_cast<float>(score_threshold_.value_or(head.config.score_threshold));
  std::vector<std::string> documents;
  for (const std::vector<FoundObject>& found : head.find_objects(outputs, places_, least_score)) {
    documents.push_back(to_json(found, head.labels));
  }
  const WireTensor whole =
      WireTensor::of_strings(std::string(kObjectsOutput), {std::ssize(documents)}, documents);
  open({whole.name, whole.datatype, whole.shape, {0}})->write_whole(whole);
}

}  // namespace convserve
