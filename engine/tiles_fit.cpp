#include "engine/tiles_fit.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "base/text.h"
#include "repository/model.h"

namespace convserve {

TileGrid::TileGrid(const Model& tiled, TensorType input)
    : model(tiled),
      whole(std::move(input)),
      form(model.served.inputs[0].image.value_or(ImageInput{})),
      tiling(model.served.image_config.tiles.value_or(Tiling{})),
      size(spatial_sizes(whole.shape, form.channel_axis())) {
  // Small tiles share a run's fixed costs. Beyond this, a batch only leaves the cache.
  constexpr int64_t kPixelsInABatch = 1 << 16;
  if (whole.bytes() == 0) reject("an empty tensor has no tiles");
  for (size_t axis = 0; axis < size.size(); ++axis) {
    starts.push_back(tile_starts(size[axis], tiling.size[axis], tiling.overlap));
    count = checked_multiply(count, std::ssize(starts.back()));
  }
  const int64_t fixed = model.served.inputs[0].port.shape.value_or(Shape{kDynamic})[0];
  has_fixed_batch = fixed != kDynamic;
  if (has_fixed_batch) {
    batch = fixed;
  } else if (model.plans.batches()) {
    batch = std::clamp<int64_t>(kPixelsInABatch / element_count(tiling.size), 1,
                                std::min<int64_t>(count, 64));
  }
}

TensorType TileGrid::input_type(int64_t tiles) const {
  TensorType type = whole;
  type.shape[0] = tiles;
  std::ranges::copy(tiling.size, &type.shape[form.first_spatial_axis()]);
  return type;
}

std::vector<TensorType> TileGrid::output_types(int64_t tiles) const {
  return with_context("a tile of " + format_shape(tiling.size), [&] {
    const Graph graph =
        specialize(model.plans.graph(), {{.type = input_type(tiles)}}, reference::evaluate);
    return Plan::outline(graph, {}).outputs;
  });
}

Blender TileGrid::blender(size_t output) const {
  const ServedTensor& served = model.served.outputs[output];
  return with_context("output " + in_quotes(served.port.name), [&] {
    if (model.tail) reject("what a tail makes cannot be blended; ask for its objects");
    const TensorType made = output_types(batch)[output];
    if (made.shape.empty() || made.shape[0] != batch) reject("it has no result for each tile");
    return Blender(tiling, size, made, served.channels);
  });
}

ImageFit fit_to_tiles(const Model& model, const BoundRequest& request, const PreparedInput& input,
                      Response& response) {
  const TileGrid grid(model, input.type);
  ImageFit fit;
  fit.results.resize(model.served.outputs.size());
  for (const OutputForm& form : request.outputs()) {
    const Blender blender = grid.blender(form.index());
    const size_t last = grid.size.size() - 1;
    const ImageMapping mapping{.scale_x = blender.scale(last),
                               .scale_y = blender.scale(last - 1),
                               .scale_z = grid.form.is_volume ? blender.scale(0) : 1};
    for (Provenance& source : fit.results[form.index()] = input.sources)
      source.mapping = mapping.then(source.mapping);
  }
  const std::string step = text("{} tiles of {}", grid.count, format_shape(grid.tiling.size));
  const auto [said, is_first] = response.parameters.try_emplace("preprocessing", step);
  if (!is_first) std::get<std::string>(said->second) += ", " + step;
  return fit;
}

}  // namespace convserve
