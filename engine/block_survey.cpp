#include "engine/block_survey.h"

#include "backends/reference/reference.h"
#include "engine/preparation.h"
#include "runtime/statistic.h"
#include "sharding/passes.h"

namespace convserve {

BlockSurvey BlockSurvey::of(Model& model, Request request, int64_t max_image_pixels,
                            const SpillFolder& spill_folder) {
  request.block.emplace();
  const BoundRequest bound(model.served, request, kMaxRank);
  OutputForm form = bound.outputs()[0];
  request.block->output = form.index();
  Response response;
  std::vector<PreparedInput> inputs =
      decode_inputs(model, bound, max_image_pixels, spill_folder, response);
  const ImageFit fit = fit_images(model, bound, inputs, response);
  Graph graph = model.plans.graph();
  apply_excerpt(graph, fit.excerpt);
  BlockGraph cut(
      specialize(std::move(graph), inputs_for_geometry(model, inputs), reference::evaluate),
      form.index());
  cut.require_local();
  form.fit_to(fit.of(form.index()), /*is_series=*/false, spill_folder);
  form.check(cut.graph().nodes[cut.graph().outputs[form.index()].value].type, /*is_streamed=*/true);
  return {form.index(), fit.of(form.index())[0].block.value_or(BlockPlace{}).whole, std::move(cut)};
}

std::vector<Box> BlockSurvey::rounds() const {
  std::vector<Box> extents;
  for (const ValueId barrier : graph_.barriers()) extents.push_back(graph_.extent_of(barrier));
  return extents;
}

Tensor BlockSurvey::merge(size_t round, const std::vector<std::pair<Box, Tensor>>& partials) const {
  const ValueId barrier = graph_.barriers().at(round);
  Statistic statistic(graph_.graph(), barrier);
  for (const auto& [part, sums] : partials) {
    const Box box = graph_.box_of(barrier, part);
    if (sums.type() != partial_type(graph_.graph().nodes[barrier].op, extents(box)))
      reject("{} are not the partial sums of that block", format_type(sums.type()));
    statistic.merge(box, View::row_major(sums.type()), sums.elements<double>().data());
  }
  return statistic.result();
}

}  // namespace convserve
