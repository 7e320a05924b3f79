#include "engine/preparation.h"

#include <algorithm>

#include "base/text.h"

namespace convserve {
namespace {

// Reading nothing at an offset waits for all before it.
void await_first_bytes(const BoundRequest& request) {
  for (const BoundRequest::SentInput& input : request.inputs()) {
    const std::shared_ptr<ByteBuffer>& file = input.streamed_file;
    if (file && file->pipe() != nullptr) file->read(std::min<int64_t>(file->size(), 1), {});
  }
}

}  // namespace

void PreparedRequest::check_wanted() const {
  ticket->check_wanted();
  place.check_not_expired();
}

bool PreparedRequest::is_wanted() const {
  try {
    check_wanted();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Preparation::start(AdmittedRequest request,
                        std::move_only_function<void(PreparedRequest)> next) {
  const std::shared_ptr<Ticket> ticket = request.ticket;
  const bool may_wait = std::ranges::any_of(
      ticket->request().inputs, [](const WireTensor& input) { return input.stream != nullptr; });
  Workers* workers = may_wait ? &resources_.pumps : &resources_.decoders;
  if (!request.bound.has_images()) workers = nullptr;
  ticket->run(workers, "", [this, request = std::move(request), next = std::move(next)] mutable {
    next(prepare(std::move(request)));
  });
}

PreparedRequest Preparation::prepare(AdmittedRequest admitted) {
  Ticket& ticket = *admitted.ticket;
  const BoundRequest& bound = admitted.bound;
  PreparedRequest request{.ticket = admitted.ticket,
                          .place = std::move(admitted.place),
                          .outputs = bound.outputs(),
                          .objects = bound.objects(),
                          .samples = bound.batch_size()};
  if (!request.place.slot) {
    await_first_bytes(bound);
    request.place = admission_.take_place(ticket);
  }
  if (bound.has_images()) ticket.timer().end_wait();
  request.check_wanted();
  const auto reserve = [&](int64_t working_bytes, int64_t tensor_bytes) {
    std::shared_ptr<void> held =
        decoder_memory_.reserve(ticket.memory(), {working_bytes, tensor_bytes, false});
    request.check_wanted();
    return held;
  };
  request.inputs = decode_inputs(ticket.model(), bound, max_image_pixels_, resources_.spill_folder,
                                 ticket.response(), reserve);
  request.fit = fit_images(ticket.model(), bound, request.inputs, ticket.response());
  const bool is_series = std::ranges::any_of(request.inputs, &PreparedInput::is_series);
  for (OutputForm& form : request.outputs)
    form.fit_to(request.fit.of(form.index()), is_series, resources_.spill_folder);
  if (std::optional<ObjectsForm>& objects = request.objects) {
    objects->set_places(places_of(ticket.model(), request.inputs, request.fit));
    if (objects->needs_map()) objects->place_on_map(request.inputs[0].sources);
  }
  request.runs_on_tiles = bound.runs_on_tiles();
  if (!request.runs_on_tiles)
    request.fit.excerpt.masks = masks_in_graph(ticket.model(), request.outputs);
  int64_t streamed_bytes = 0;
  for (const PreparedInput& input : request.inputs)
    streamed_bytes += input.image ? input.image->working_bytes() : 0;
  if (streamed_bytes > 0)
    request.decoder_memory = decoder_memory_.reserve(ticket.memory(), {streamed_bytes, 0, true});
  ticket.timer().end(Stage::Decode);
  return request;
}

std::map<size_t, ClassMask> masks_in_graph(const Model& model, std::span<OutputForm> outputs) {
  std::map<size_t, ClassMask> masks;
  for (OutputForm& form : outputs) {
    // A tail's outputs are not the plan's.
    const std::optional<ClassMask> mask = model.tail ? std::nullopt : form.leave_argmax_to_graph();
    if (mask) masks.emplace(form.index(), *mask);
  }
  return masks;
}

std::vector<PreparedInput> decode_inputs(const Model& model, const BoundRequest& request,
                                         int64_t max_image_pixels, const SpillFolder& spill_folder,
                                         Response& response, const ReadOptions::Reserve& reserve) {
  const ModelInterface& served = model.served;
  std::vector<PreparedInput> result;
  const std::optional<ObjectsForm>& objects = request.objects();
  size_t count = 0;
  for (const BoundRequest::SentInput& sent : request.inputs()) {
    const ServedTensor& input = served.inputs[result.size()];
    PreparedInput& prepared = result.emplace_back(sent.prepared);
    if (prepared.value || prepared.stream) continue;
    const ImageInput form = input.image.value_or(ImageInput{});
    const Preprocess& config = served.image_config.preprocess;
    const ReadOptions options{
        .limit = {max_image_pixels, sent.streamed_file != nullptr},
        .level = request.level(),
        .keeps_holes = std::ranges::any_of(request.outputs(), &OutputForm::encodes) ||
                       (objects && request.runs_on_tiles()),
        .keeps_opacity = std::ranges::any_of(request.outputs(), &OutputForm::may_hold_alpha),
        .keeps_crs = std::ranges::any_of(request.outputs(), &OutputForm::holds_crs) ||
                     (objects && objects->needs_map()),
        .keeps_samples = !model.plans.depends_on_values() && !request.runs_on_tiles(),
        .spill_folder = spill_folder,
        .reserve = sent.streamed_file ? nullptr : reserve};
    const PreparedImages images = with_context("input " + in_quotes(input.port.name), [&] {
      if (!sent.streamed_file) return prepare_images(sent.files, form, config, options);
      prepared.image = std::make_shared<ImageRows>(sent.streamed_file, form, config, options);
      return PreparedImages{{}, prepared.image->provenance(), prepared.image->description()};
    });
    prepared.sources = images.sources;
    prepared.type = prepared.image ? prepared.image->type(1) : images.tensor.type();
    if (!prepared.image) prepared.value = images.tensor;
    response.parameters.emplace("preprocessing", images.description);
    for (size_t file = 0; file < std::max<size_t>(sent.files.size(), 1); ++file)
      response.add_mapping(images.sources[file].mapping, count++);
    if (config.page) response.parameters["page"] = static_cast<double>(*config.page);
  }
  return result;
}

}  // namespace convserve
