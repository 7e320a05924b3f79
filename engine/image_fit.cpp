#include "engine/image_fit.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/reference.h"
#include "base/text.h"
#include "engine/tiles_fit.h"
#include "engine/volume_fit.h"
#include "graph/geometry/image_geometry.h"
#include "repository/model.h"
#include "sharding/blocks.h"

namespace convserve {
namespace {

// The chosen inputs that can be images, if all have one size.
template <class IsChosen>
std::vector<ImageAxes> images_among(const ModelInterface& served,
                                    const std::vector<BoundInput>& inputs,
                                    const IsChosen& is_chosen) {
  std::vector<ImageAxes> images;
  std::set<Shape> sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<ImageInput>& form = served.inputs[i].image;
    if (!form || form->is_volume || !is_chosen(i)) continue;
    const ImageAxes& axes = images.emplace_back(form->axes(i));
    sizes.insert({inputs[i].type.shape[axes.row], inputs[i].type.shape[axes.column]});
  }
  return sizes.size() == 1 ? images : std::vector<ImageAxes>{};
}

// For Pad, from what is added before and after the rows, and the columns.
Index pads_for(const ImageAxes& axes, Interval rows, Interval columns) {
  Index pads(8);
  pads[axes.row] = rows.begin;
  pads[axes.row + 4] = rows.end;
  pads[axes.column] = columns.begin;
  pads[axes.column + 4] = columns.end;
  return pads;
}

// With the types that an image's samples will have once they are normalised.
std::vector<BoundInput> as_the_graph_takes(const Model& model, std::vector<BoundInput> inputs) {
  model.plans.make_key(inputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i].type.dtype = model.served.inputs[i].port.dtype;
  return inputs;
}

bool is_one_series(const Model& model, const std::vector<PreparedInput>& inputs) {
  const auto series = std::ranges::find_if(inputs, &PreparedInput::is_series);
  if (series == inputs.end()) return false;
  const size_t count = series->sources.size();
  if (model.tail) {
    reject(
        "a model that ends in a tail runs on one of these {} planes, or on their tiles; set `page` "
        "or `tiles` in image.pbtxt",
        count);
  }
  if (!std::ranges::all_of(inputs, [&](const PreparedInput& input) {
        return input.is_series() && input.sources.size() == count;
      }))
    reject("one input is a stack of {}, so each must be; or pick one `page` in image.pbtxt", count);
  return true;
}

class Fitter {
 public:
  Fitter(Model& model, const BoundRequest& request, std::vector<PreparedInput>& inputs,
         std::vector<ImageAxes> images, Response& response)
      : model_(model),
        region_(request.region()),
        block_(request.block()),
        chunk_side_(request.chunk_side()),
        inputs_(inputs),
        images_(std::move(images)),
        geometry_(model.plans.graph(), inputs_for_geometry(model, inputs), images_,
                  reference::evaluate),
        size_(geometry_.size()),
        response_(response) {}

  ImageFit run(const std::vector<OutputForm>& outputs) && {
    const bool needs_grids = std::ranges::any_of(outputs, &OutputForm::needs_place);
    const bool is_part = region_ || block_;
    if (is_part) check_part(outputs);
    const SizeMemo::Entry known = look_up(needs_grids || is_part);
    if (known.padded != size_) pad_to(known.padded);
    std::vector<std::optional<OutputGrid>> grids = known.grids;
    if (known.padded != size_ || is_part) crop(grids, known.padded);
    if (region_) narrow_to(*region_, grids);
    if (block_) narrow_to(*block_, grids);
    for (const std::optional<OutputGrid>& grid : past_tail(std::move(grids))) {
      std::vector<Provenance>& sources = fit_.results.emplace_back();
      if (!grid) continue;
      sources = first().sources;
      if (!grid->unplaced_by.empty()) forget_place(sources, outputs, grid->unplaced_by);
      const auto& mapping = grid->mapping;
      for (Provenance& source : sources) source.mapping = mapping.then(source.mapping);
      sources[0].block = block_place_;
    }
    return std::move(fit_);
  }

 private:
  PreparedInput& first() const { return inputs_[images_[0].input]; }

  // For the last of the results so far. A guess would put it in the wrong place on the map.
  void forget_place(std::vector<Provenance>& sources, const std::vector<OutputForm>& outputs,
                    const std::string& node) const {
    const auto form = std::ranges::find(outputs, fit_.results.size() - 1, &OutputForm::index);
    if (form == outputs.end() || !form->needs_place()) return;
    for (Provenance& source : sources) {
      if (form->goes_to_image_size() || source.holes == Holes::Declared ||
          (form->holds_crs() && !source.metadata.georeferencing.empty())) {
        reject(
            "{} hides where output {} lies on the image, so its grid and holes are not known; ask "
            "for a tensor",
            node, in_quotes(form->name()));
      }
      source.coverage = nullptr;
    }
  }

  // A tail must see all that the model made, padding included.
  bool is_read_by_tail(size_t output) const {
    const std::optional<Graph>& tail = model_.tail;
    return tail && std::ranges::any_of(tail->nodes, [&](const Node& node) {
             return std::ranges::any_of(node.inputs, [&](ValueId id) {
               const auto* input = tail->op<Input>(id);
               return input != nullptr && input->index == output;
             });
           });
  }

  // For the model's outputs. Those that a tail makes have no known place.
  std::vector<std::optional<OutputGrid>> past_tail(
      std::vector<std::optional<OutputGrid>> planned) const {
    const std::optional<Graph>& tail = model_.tail;
    if (!tail || planned.empty()) return planned;
    std::vector<std::optional<OutputGrid>> grids;
    for (const Port& output : tail->outputs) {
      const auto* passed_on = tail->op<Input>(output.value);
      grids.push_back(passed_on != nullptr ? planned[passed_on->index] : std::nullopt);
    }
    return grids;
  }

  void say(const std::string& step) const {
    std::get<std::string>(response_.parameters.at("preprocessing")) += ", " + step;
  }

  SizeMemo::Entry look_up(bool with_grids) const {
    const ImageSize fixed =
        model_.served.inputs[images_[0].input].image.value_or(ImageInput{}).size;
    const auto find = [&] {
      std::optional<int64_t> multiple = model_.served.image_config.pad_to_multiple;
      if (!multiple && fixed != size_ && !geometry_.runs(size_)) multiple = geometry_.multiple();
      SizeMemo::Entry entry{rounded_up(size_, multiple.value_or(1))};
      if (with_grids || entry.padded != size_)
        entry.grids = geometry_.grids(entry.padded, fixed == size_);
      return entry;
    };
    if (model_.plans.depends_on_values()) return find();
    return model_.sizes->get(types_of(bound_inputs(inputs_)), with_grids, find);
  }

  void pad_to(ImageSize padded) {
    fit_.excerpt.inputs.resize(inputs_.size());
    for (const ImageAxes& axes : images_) {
      fit_.excerpt.inputs[axes.input].reflected =
          pads_for(axes, {0, padded.height - size_.height}, {0, padded.width - size_.width});
    }
    say("padded by reflection to " + format_size(padded));
  }

  void crop(std::vector<std::optional<OutputGrid>>& grids, ImageSize padded) {
    const auto wanted = [&](size_t axis) {
      return region_.transform([&](const Region& region) { return region.box()[axis]; });
    };
    for (std::optional<OutputGrid>& grid : grids) {
      std::map<size_t, Interval>& parts = fit_.excerpt.outputs.emplace_back();
      if (!grid || is_read_by_tail(fit_.excerpt.outputs.size() - 1)) continue;
      if (region_ && !grid->unplaced_by.empty())
        reject("{} hides where the result lies on the image, so a region cannot be placed",
               grid->unplaced_by);
      ImageMapping& mapping = grid->mapping;
      const Interval rows = positions_showing(wanted(0), padded.height - size_.height,
                                              grid->size.height, mapping.scale_y, mapping.offset_y);
      const Interval columns =
          positions_showing(wanted(1), padded.width - size_.width, grid->size.width,
                            mapping.scale_x, mapping.offset_x);
      if (rows.size() == 0 || columns.size() == 0)
        reject("no pixel of the result lies in the {}", region_ ? "region" : "image");
      parts = {{grid->row_axis, rows}, {grid->column_axis, columns}};
      mapping =
          ImageMapping{1, 1, static_cast<double>(columns.begin), static_cast<double>(rows.begin)}
              .then(mapping);
    }
  }

  void check_part(const std::vector<OutputForm>& outputs) const {
    const std::string_view part = region_ ? "a region" : "a block";
    if (model_.tail) reject("a detector that ends in a tail cannot be run on {}", part);
    if (std::ranges::any_of(outputs, &OutputForm::goes_to_image_size))
      reject("{} cannot be combined with to_image_size", part);
    for (const ImageAxes& axes : images_) {
      if (inputs_[axes.input].sources[0].mapping != ImageMapping{}) {
        reject("{} cannot be combined with resizing or cropping", part);
      }
    }
    if (block_ && first().is_series())
      reject("blocks are for one plane; pick one with `page` in image.pbtxt");
    if (region_ && (region_->x > size_.width - region_->width ||
                    region_->y > size_.height - region_->height)) {
      reject("the region {} does not lie in the image, which is {} at this level",
             region_->format(), format_size(size_));
    }
  }

  // Decodes only what the graph's outputs read, and returns its size.
  ImageSize read_only_for(const Graph& graph) {
    const Box read = geometry_.footprint(graph);
    fit_.excerpt.is_region = true;
    fit_.excerpt.inputs.resize(inputs_.size());
    for (const ImageAxes& axes : images_) {
      fit_.excerpt.inputs[axes.input].left_out =
          pads_for(axes, {read[0].begin, size_.height - read[0].end},
                   {read[1].begin, size_.width - read[1].end});
      PreparedInput& input = inputs_[axes.input];
      input.image->restrict_to(read);
      input.type = input.image->type(1);
      input.sources = input.image->provenance();
    }
    return {read[0].size(), read[1].size()};
  }

  void narrow_to(const Region& region, const std::vector<std::optional<OutputGrid>>& grids) {
    const auto placed =
        std::ranges::find_if(grids, [](const auto& grid) { return grid.has_value(); });
    if (placed == grids.end()) {
      reject("a region needs a model with an image-shaped output, at a size that runs");
    }
    const ImageSize held = read_only_for(geometry_.specialized(fit_.excerpt));
    say(text("region {}, which depends on {}", region.format(),
             held == size_ ? "the whole image" : format_size(held) + " pixels"));
    const ImageMapping mapping = placed->value_or(OutputGrid{}).mapping;
    response_.add_mapping({1, 1, mapping.offset_x, mapping.offset_y}, 0);
  }

  // One without a part is only checked.
  void narrow_to(const Block& block, std::vector<std::optional<OutputGrid>>& grids) {
    std::optional<OutputGrid>& grid = grids.at(block.output);
    if (!grid) reject("blocks need an image-shaped output, at a size that runs");
    Interval& rows = fit_.excerpt.outputs[block.output][grid->row_axis];
    Interval& columns = fit_.excerpt.outputs[block.output][grid->column_axis];
    block_place_ = {.whole = {rows.size(), columns.size()}, .chunk_side = chunk_side_};
    if (block.part.empty()) return;
    if (!block.is_partial) {
      if (is_empty(block.part) || overlap(block.part, {rows, columns}) != block.part)
        reject("the block does not lie in the result");
      rows = block.part[0];
      columns = block.part[1];
      block_place_->top = rows.begin;
      block_place_->left = columns.begin;
      grid->mapping =
          ImageMapping{1, 1, static_cast<double>(columns.begin), static_cast<double>(rows.begin)}
              .then(grid->mapping);
    }
    fit_.excerpt.block = block;
    read_only_for(BlockGraph(geometry_.specialized(fit_.excerpt), block.output).cut(block));
  }

  Model& model_;
  const std::optional<Region> region_;
  const std::optional<Block> block_;
  const int64_t chunk_side_;
  std::optional<BlockPlace> block_place_;
  std::vector<PreparedInput>& inputs_;
  const std::vector<ImageAxes> images_;
  const ImageGeometry geometry_;
  const ImageSize size_;
  Response& response_;
  ImageFit fit_;
};

}  // namespace

Interval positions_showing(std::optional<Interval> part, int64_t padding, int64_t output_length,
                           double scale, double offset) {
  constexpr double kRounding = 1e-6;
  const auto down = [](double value) {
    return static_cast<int64_t>(std::floor(value + kRounding));
  };
  const auto at = [&](int64_t position) {
    return (static_cast<double>(position) - offset) / scale;
  };
  const int64_t length =
      std::max<int64_t>(output_length - down(static_cast<double>(padding) / scale), 0);
  return part ? Interval{down(at(part->begin)), -down(-at(part->end))}.clipped(length)
              : Interval{0, length};
}

std::vector<BoundInput> inputs_for_geometry(const Model& model,
                                            const std::vector<PreparedInput>& inputs) {
  std::vector<BoundInput> bound = as_the_graph_takes(model, bound_inputs(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_series()) bound[i].type.shape[0] = 1;
  }
  return bound;
}

ImageFit fit_images(Model& model, const BoundRequest& request, std::vector<PreparedInput>& inputs,
                    Response& response) {
  if (request.runs_on_tiles()) return fit_to_tiles(model, request, inputs[0], response);
  if (!request.has_images()) return {};
  const bool is_series = is_one_series(model, inputs);
  std::vector<ImageAxes> images = images_among(
      model.served, bound_inputs(inputs), [&](size_t i) { return !inputs[i].sources.empty(); });
  if (images.empty() && (request.region() || request.block()))
    reject("a region or a block needs images of one size, and not volumes");
  ImageFit fit =
      images.empty()
          ? fit_volumes(model, inputs, response)
          : Fitter(model, request, inputs, std::move(images), response).run(request.outputs());
  fit.excerpt.is_series = is_series;
  return fit;
}

std::vector<ImagePlace> places_of(const Model& model, const std::vector<PreparedInput>& inputs,
                                  const ImageFit& fit) {
  std::vector<ImagePlace> places;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<ImageInput>& form = model.served.inputs[i].image;
    if (!form || form->is_volume) continue;
    const ImageAxes axes = form->axes(i);
    const Shape& shape = inputs[i].type.shape;
    const ImageSize size{shape[axes.row], shape[axes.column]};
    Index pads = fit.excerpt.inputs.empty() ? Index{} : fit.excerpt.inputs[i].reflected;
    pads.resize(8);
    const ImageSize padded{size.height + pads[axes.row + 4], size.width + pads[axes.column + 4]};
    for (const Provenance& source : inputs[i].sources)
      places.push_back({padded, source.mapping, source.size});
    if (shape[0] > kMostImages)
      fail(Code::ResourceExhausted, "{} images are past the limit of {}", shape[0], kMostImages);
    places.resize(shape[0], {padded, {}, size});
    break;
  }
  return places;
}

Error with_size_advice(const Error& error, const Model& model,
                       const std::vector<BoundInput>& inputs) {
  if (error.code() != Code::InvalidArgument || model.plans.depends_on_values()) return error;
  const std::vector<BoundInput> key = as_the_graph_takes(model, inputs);
  const std::vector<ImageAxes> images = images_among(model.served, key, [&](size_t i) {
    const ImageSize size = model.served.inputs[i].image.value_or(ImageInput{}).size;
    return size == ImageSize{kDynamic, kDynamic};
  });
  const std::string advice =
      images.empty()
          ? ""
          : ImageGeometry(model.plans.graph(), key, images, reference::evaluate).advice();
  return advice.empty() ? error : Error(error.code(), text("{}. {}", error.what(), advice));
}

}  // namespace convserve
