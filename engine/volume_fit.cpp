#include "engine/volume_fit.h"

#include <algorithm>
#include <set>

#include "backends/reference/reference.h"
#include "graph/geometry/image_geometry.h"
#include "repository/model.h"

namespace convserve {
namespace {

// An ImageGeometry looks at two axes, so a volume takes two: its depths and rows, and its rows and
// columns.
class VolumeFitter {
 public:
  struct Volume {
    size_t input;
    size_t depth_axis;
  };

  VolumeFitter(const Model& model, const std::vector<PreparedInput>& inputs,
               std::vector<Volume> volumes, Shape size)
      : model_(model), inputs_(inputs), volumes_(std::move(volumes)), size_(std::move(size)) {}

  ImageFit run(Response& response) const {
    const Shape padded = padded_size();
    ImageFit fit;
    if (padded != size_) {
      fit.excerpt.inputs.resize(inputs_.size());
      for (const auto [input, first] : volumes_) {
        Index& pads = fit.excerpt.inputs[input].reflected = Index(10);
        for (size_t i = 0; i < 3; ++i) pads[5 + first + i] = padded[i] - size_[i];
      }
      std::get<std::string>(response.parameters.at("preprocessing")) +=
          ", padded by reflection to " + format_shape(padded);
    }
    const auto upright = grids(padded, 0);
    const auto flat = grids(padded, 1);
    for (size_t output = 0; output < flat.size(); ++output) {
      std::map<size_t, Interval>& parts = fit.excerpt.outputs.emplace_back();
      std::vector<Provenance>& sources = fit.results.emplace_back();
      const std::optional<OutputGrid>& deep = upright[output];
      const std::optional<OutputGrid>& slice = flat[output];
      if (!deep || !slice || model_.tail) continue;
      const auto show = [&](size_t i, int64_t length, double scale, double offset) {
        return positions_showing(std::nullopt, padded[i] - size_[i], length, scale, offset);
      };
      ImageMapping mapping = slice->mapping;
      mapping.scale_z = deep->mapping.scale_y;
      mapping.offset_z = deep->mapping.offset_y;
      parts = {{deep->row_axis, show(0, deep->size.height, mapping.scale_z, mapping.offset_z)},
               {slice->row_axis, show(1, slice->size.height, mapping.scale_y, mapping.offset_y)},
               {slice->column_axis, show(2, slice->size.width, mapping.scale_x, mapping.offset_x)}};
      if (const std::string node = std::max(deep->unplaced_by, slice->unplaced_by); !node.empty()) {
        require_same_size(node, {deep->size.height, slice->size.height, slice->size.width}, padded);
      }
      sources = inputs_[volumes_[0].input].sources;
      for (Provenance& source : sources) source.mapping = mapping.then(source.mapping);
    }
    if (padded == size_) fit.excerpt.outputs.clear();
    return fit;
  }

 private:
  static void require_same_size(const std::string& node, const Shape& made, const Shape& given) {
    if (made != given)
      reject("{} hides where the result lies in the volume; send it as a tensor", node);
  }

  ImageGeometry geometry(const Shape& size, size_t first) const {
    std::vector<BoundInput> bound = inputs_for_geometry(model_, inputs_);
    std::vector<ImageAxes> images;
    for (const auto [input, axis] : volumes_) {
      std::ranges::copy(size, &bound[input].type.shape[axis]);
      images.push_back({input, axis + first, axis + first + 1});
    }
    return {model_.plans.graph(), bound, images, reference::evaluate};
  }

  std::vector<std::optional<OutputGrid>> grids(const Shape& size, size_t first) const {
    const ImageInput form = model_.served.inputs[volumes_[0].input].image.value_or(ImageInput{});
    std::vector<std::optional<OutputGrid>> found =
        geometry(size, first).grids({size[first], size[first + 1]}, false);
    if (form.depth == kDynamic && form.size == ImageSize{kDynamic, kDynamic}) return found;
    // A model that takes one size may run at no other, and its result is then stretched over the
    // volume.
    const Graph graph = geometry(size, first).specialized({});
    for (size_t i = 0; i < found.size() && !model_.tail; ++i) {
      const Shape& shape = graph.nodes[graph.outputs[i].value].type.shape;
      if (found[i] || shape.size() != 5) continue;
      const size_t row = (model_.served.outputs[i].channels == ChannelAxis::Last ? 1 : 2) + first;
      const auto scale = [&](size_t step) {
        return static_cast<double>(size[first + step]) / static_cast<double>(shape[row + step]);
      };
      found[i] = {row, row + 1, {shape[row], shape[row + 1]}, {scale(1), scale(0)}};
    }
    return found;
  }

  Shape rounded_to(int64_t multiple, int64_t more) const {
    Shape size = size_;
    for (int64_t& length : size) length = (ceil_divide(length, multiple) + more) * multiple;
    return size;
  }

  bool runs(const Shape& size) const { return geometry(size, 1).runs({size[1], size[2]}); }

  // The second size tells a stride from a lucky hit. A net for thick slices halves its depths less
  // often than its rows, so each axis then gives back what it does not need.
  Shape padded_size() const {
    if (const auto given = model_.served.image_config.pad_to_multiple) return rounded_to(*given, 0);
    if (runs(size_)) return size_;
    const auto* const found = std::ranges::find_if(kStrides, [&](int64_t stride) {
      return runs(rounded_to(stride, 0)) && runs(rounded_to(stride, 1));
    });
    if (found == kStrides.end()) return size_;
    Shape padded = rounded_to(*found, 0);
    for (size_t axis = 0; axis < padded.size(); ++axis) {
      for (int64_t stride = 1; stride < *found; ++stride) {
        Shape smaller = padded;
        smaller[axis] = rounded_to(stride, 0)[axis];
        if (*found % stride == 0 && smaller[axis] < padded[axis] && runs(smaller)) padded = smaller;
      }
    }
    return padded;
  }

  const Model& model_;
  const std::vector<PreparedInput>& inputs_;
  const std::vector<Volume> volumes_;
  const Shape size_;
};

}  // namespace

ImageFit fit_volumes(const Model& model, const std::vector<PreparedInput>& inputs,
                     Response& response) {
  std::vector<VolumeFitter::Volume> volumes;
  std::set<Shape> sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<ImageInput>& form = model.served.inputs[i].image;
    if (!form || inputs[i].sources.empty()) continue;
    sizes.insert(spatial_sizes(inputs[i].type.shape, form->channel_axis()));
    if (form->is_volume) volumes.push_back({i, form->first_spatial_axis()});
  }
  if (sizes.size() == 1 && !volumes.empty())
    return VolumeFitter(model, inputs, std::move(volumes), *sizes.begin()).run(response);
  if (model.served.image_config.pad_to_multiple.value_or(1) > 1)
    reject("pad_to_multiple needs images of one size");
  return {};
}

}  // namespace convserve
