#include "server/protocol/exchange.h"

#include "base/text.h"
#include "server/protocol/messages.h"
#include "server/protocol/parameters.h"

namespace convserve {
namespace {

std::optional<SharedRegion> region_in(const Parameters& parameters, const SharedRegions& regions) {
  constexpr const char* kSize = "shared_memory_byte_size";
  if (parameters.contains(kRegionParameter) != parameters.contains(kSize))
    reject("{} and {} go together", kRegionParameter, kSize);
  if (!parameters.contains(kRegionParameter)) return std::nullopt;
  const auto count = [&](const char* key) {
    const int64_t number =
        parameters.contains(key) ? as_integer(parameters.at(key)).value_or(-1) : 0;
    if (number < 0) reject("the parameter {} must be an integer, 0 or more", key);
    return number;
  };
  return regions.find(parameters.at(kRegionParameter).string_param())
      .part(count("shared_memory_offset"), count(kSize));
}

}  // namespace

void Exchange::bind_regions(Service& service, const inference::ModelInferRequest& message,
                            Request& request) {
  // The engine claims these bytes again, as part of the message.
  const std::shared_ptr<Claim> copies = service.engine.new_claim();
  for (int i = 0; i < message.inputs_size(); ++i) {
    WireTensor& input = request.inputs[i];
    with_context("input " + in_quotes(input.name), [&] {
      const auto region = region_in(message.inputs(i).parameters(), service.regions);
      if (!region) return;
      copies->grow(Use::Messages, region->size, service.engine.buffers().headroom());
      const auto bytes = std::make_shared<const std::string>(region->read());
      input.bytes = *bytes;
      input.owner = bytes;
    });
  }
  request.message_bytes += copies->bytes();
  for (int i = 0; i < message.outputs_size(); ++i) {
    with_context("output " + in_quotes(message.outputs(i).name()), [&] {
      auto region = region_in(message.outputs(i).parameters(), service.regions);
      if (!region) return;
      if (request.outputs[i].classification) reject("classes cannot go to shared memory");
      output_regions_.emplace(i, std::move(*region));
    });
  }
}

void Exchange::export_reply(Response& reply, const inference::ModelInferRequest& message,
                            inference::ModelInferResponse& response) const {
  for (const auto& [i, region] : output_regions_) {
    WireTensor& output = reply.outputs[i];
    with_context("output " + in_quotes(output.name),
                 [&] { region.write(std::exchange(output.bytes, {})); });
  }
  export_response(reply, response);
  for (const int i : output_regions_ | std::views::keys)
    *response.mutable_outputs(i)->mutable_parameters() = message.outputs(i).parameters();
}

void Exchange::submit(Service& service, inference::ModelInferRequest& message,
                      inference::ModelInferResponse& response, std::function<void()> check_wanted,
                      Done done) {
  response.set_id(message.id());
  Request request = import_request(message);
  request.check_wanted = std::move(check_wanted);
  try {
    if (!request.defect) bind_regions(service, message, request);
  } catch (const std::exception& exception) {
    request.defect = Error::from(exception);
  }
  service.engine.infer(
      std::move(request), [this, &message, &response, done = std::move(done)](Reply reply) mutable {
        std::optional<Error> failure;
        try {
          if (!reply) throw Error(reply.error());
          export_reply(*reply, message, response);
        } catch (const std::exception& exception) {
          failure = Error::from(exception);
        }
        inference::ModelInferRequest().Swap(&message);
        output_regions_.clear();
        if (reply) {
          reply->outputs.clear();
          buffers_ = std::move(reply->buffers);
          buffers_->release_all();
          buffers_->overdraw(Use::Replies, static_cast<int64_t>(response.ByteSizeLong()));
        }
        done(std::move(failure));
      });
}

}  // namespace convserve
