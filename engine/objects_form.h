#pragma once

#include "engine/output_form.h"

namespace convserve {

// How a detector's results go to the client: as one output of BYTES, with a JSON document for each
// image.
class ObjectsForm {
 public:
  // `position` counts the outputs that come before it in the reply. `detector` must outlive it.
  ObjectsForm(const Detector& detector, const OutputRequest& request, size_t position);

  size_t position() const { return position_; }
  // Whether it is made from that output of the model's, which must then be held whole.
  bool reads(size_t output) const { return std::ranges::contains(detector_.outputs, output); }

  // For each image of the batch, before it is sent.
  void set_places(std::vector<ImagePlace> places) { places_ = std::move(places); }
  // GeoJSON is in longitude and latitude, so it needs the image's grid and coordinate system.
  bool needs_map() const { return is_geojson_; }
  void place_on_map(const std::vector<Provenance>& sources);

  // Takes a result for each of the model's outputs.
  std::vector<std::vector<FoundObject>> find(const std::vector<StoredTensor>& results,
                                             std::span<const ImagePlace> places) const;
  void send_found(const std::vector<std::vector<FoundObject>>& found,
                  const OutputForm::OpenSink& open) const;
  void send(const std::vector<StoredTensor>& results, const OutputForm::OpenSink& open) const {
    send_found(find(results, places_), open);
  }

 private:
  const Detector& detector_;
  std::optional<double> score_threshold_;
  size_t position_;
  bool is_geojson_;
  std::vector<ImagePlace> places_;
  Georeferencing map_;
};

}  // namespace convserve
