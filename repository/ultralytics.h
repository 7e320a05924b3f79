#pragma once

#include <map>
#include <optional>

#include "graph/graph.h"
#include "imaging/image_config.h"

namespace convserve {

// What Ultralytics' exporters say of a model in its metadata.
class UltralyticsExport {
 public:
  // None for another maker's model. Throws if it is theirs and cannot be read.
  static std::optional<UltralyticsExport> of(const std::map<std::string, std::string>& metadata);

  const std::vector<std::string>& class_names() const { return names_; }
  bool classifies() const { return task_ == "classify"; }

  // Sizes pictures as in training, unless the config has its own way.
  void complete(ImageConfig& config, const Port& input) const;
  // How to read the first output. None for a task whose results are not upright boxes. Throws if
  // the output is ambiguous.
  std::optional<ObjectsConfig> objects_in(const Port& output) const;

 private:
  std::string task_;
  std::vector<std::string> names_;
  std::optional<ImageSize> size_;
  // It gives finished boxes, which need no suppression.
  bool is_end_to_end_ = false;
  // RT-DETR, whose pictures are stretched and whose boxes are fractions.
  bool is_transformer_ = false;
  bool is_yolov5_ = false;
};

}  // namespace convserve
