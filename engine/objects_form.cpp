#include "engine/objects_form.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "imaging/gdal/module.h"

namespace convserve {
namespace {

using Json = nlohmann::ordered_json;

double rounded(double value, double units) { return std::round(value * units) / units; }

Json properties_of(const FoundObject& object, const std::vector<std::string>& labels) {
  return {{"index", object.index},
          {"label", labels.empty() ? Json() : Json(labels[object.index])},
          {"score", rounded(object.score, 1e6)}};
}

// Item by item, since a tree of a scene's objects would take ten times the memory of its text.
std::string list_of(size_t count, const std::function<Json(size_t)>& item) {
  std::string list = "[";
  for (size_t i = 0; i < count; ++i) list += (i > 0 ? "," : "") + item(i).dump();
  return list + "]";
}

std::string to_json(const std::vector<FoundObject>& found, const std::vector<std::string>& labels) {
  return R"({"objects":)" +
         list_of(found.size(),
                 [&](size_t i) {
                   Json object = properties_of(found[i], labels);
                   for (const float edge : found[i].box)
                     object["box"].push_back(rounded(edge, 100));
                   return object;
                 }) +
         "}";
}

std::string to_geojson(const std::vector<FoundObject>& found,
                       const std::vector<std::string>& labels, const Georeferencing& map) {
  std::vector<double> x;
  std::vector<double> y;
  for (const FoundObject& object : found) {
    const auto [left, top, right, bottom] = object.box;
    x.insert(x.end(), {left, left, right, right});
    y.insert(y.end(), {top, bottom, bottom, top});
  }
  gdal::module().to_longitude_and_latitude(map, x, y);
  return R"({"type":"FeatureCollection","features":)" +
         list_of(found.size(),
                 [&](size_t i) {
                   // A box on the antimeridian keeps its corners together, and does not span the
                   // globe.
                   const auto east = [&](size_t corner) {
                     return std::remainder(x[(4 * i) + corner] - x[4 * i], 360);
                   };
                   const auto north = [&](size_t corner) { return y[(4 * i) + corner] - y[4 * i]; };
                   const bool is_anticlockwise = east(1) * north(2) > east(2) * north(1);
                   Json ring;
                   for (const size_t step : {0, 1, 2, 3, 0}) {
                     const size_t corner = is_anticlockwise ? step : (4 - step) % 4;
                     ring.push_back({rounded(std::remainder(x[4 * i], 360) + east(corner), 1e8),
                                     rounded(y[(4 * i) + corner], 1e8)});
                   }
                   return Json{
                       {"type", "Feature"},
                       {"properties", properties_of(found[i], labels)},
                       {"geometry", {{"type", "Polygon"}, {"coordinates", Json::array({ring})}}}};
                 }) +
         "}";
}

}  // namespace

ObjectsForm::ObjectsForm(const Detector& detector, const OutputRequest& request, size_t position)
    : detector_(detector),
      score_threshold_(request.threshold),
      position_(position),
      is_geojson_(request.encoding == "geojson") {
  if (request.classification || request.argmax.value_or(false) ||
      (request.encoding && !is_geojson_)) {
    reject(
        "objects cannot be combined with classification, argmax or encoding, other than geojson");
  }
  if (!std::isfinite(score_threshold_.value_or(0))) reject("threshold must be finite");
}

void ObjectsForm::place_on_map(const std::vector<Provenance>& sources) {
  if (sources.size() != 1) reject("GeoJSON needs one image file, of one plane");
  map_ = sources[0].metadata.georeferencing;
  if (!map_.transform || map_.crs.empty()) {
    reject(
        "GeoJSON is in longitude and latitude, but the image has no {}; ask for JSON, which is in "
        "pixels",
        map_.transform ? "coordinate system" : "grid on the map");
  }
  gdal::module().to_longitude_and_latitude(map_, {}, {});
}

std::vector<std::vector<FoundObject>> ObjectsForm::find(const std::vector<StoredTensor>& results,
                                                        std::span<const ImagePlace> places) const {
  std::vector<Tensor> outputs;
  outputs.reserve(detector_.outputs.size());
  for (const size_t i : detector_.outputs) outputs.push_back(results[i].read_all());
  const Head& head = detector_.head;
  return head.find_objects(
      outputs, places, static_cast<float>(score_threshold_.value_or(head.config.score_threshold)));
}

void ObjectsForm::send_found(const std::vector<std::vector<FoundObject>>& found,
                             const OutputForm::OpenSink& open) const {
  const std::vector<std::string>& labels = detector_.head.labels;
  std::vector<std::string> documents;
  documents.reserve(found.size());
  for (const std::vector<FoundObject>& objects : found)
    documents.push_back(is_geojson_ ? to_geojson(objects, labels, map_) : to_json(objects, labels));
  const WireTensor whole =
      WireTensor::of_strings(std::string(kObjectsOutput), {std::ssize(documents)}, documents);
  open({whole.name, whole.datatype, whole.shape, {0}})->write_whole(whole);
}

}  // namespace convserve
