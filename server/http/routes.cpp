#include "server/http/routes.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include "base/text.h"
#include "server/http/console.h"
#include "server/http/control_handler.h"
#include "server/http/prediction.h"
#include "server/protocol/answers.h"

namespace convserve {
namespace {

namespace protobuf = google::protobuf;
using Call = Route::Call;

// Triton's clients need zeros written out, and 64-bit integers as numbers.
std::string json_of(const protobuf::Message& message) {
  protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  if (const absl::Status status = MessageToJsonString(message, &json, options); !status.ok())
    fail(Code::Internal, "{}", status.ToString());
  return json;
}

template <class Messages>
HttpReply list_of(const Messages& messages) {
  std::vector<std::string> entries;
  for (const protobuf::Message& message : messages) entries.push_back(json_of(message));
  return HttpReply::of_json(text("[{}]", join(entries, ",")));
}

template <class Message>
Message parsed(const std::string& body) {
  Message message;
  protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const absl::Status status = JsonStringToMessage(body.empty() ? "{}" : body, &message, options);
  if (!status.ok()) reject("the body is not this route's JSON: {}", printable(status.message()));
  return message;
}

// An answer is its message as JSON, apart from those below.
HttpReply reply_with(const protobuf::Message& answer) {
  return HttpReply::of_json(json_of(answer));
}

HttpReply reply_with(const inference::ServerLiveResponse& answer) {
  return HttpReply::of_json(json_of(answer), answer.live() ? 200 : 400);
}

HttpReply reply_with(const inference::ServerReadyResponse& answer) {
  return HttpReply::of_json(json_of(answer), answer.ready() ? 200 : 400);
}

HttpReply reply_with(const inference::ModelReadyResponse& answer) {
  if (!answer.ready()) reject("the model is not ready");
  return HttpReply::of_json(json_of(answer));
}

HttpReply reply_with(const inference::ModelConfigResponse& answer) {
  return reply_with(answer.config());
}

HttpReply reply_with(const inference::RepositoryIndexResponse& answer) {
  return list_of(answer.models());
}

HttpReply reply_with(const inference::SystemSharedMemoryStatusResponse& answer) {
  return list_of(answer.regions() | std::views::values);
}

HttpReply reply_with(const inference::CudaSharedMemoryStatusResponse& /*answer*/) {
  return HttpReply::of_json("[]");
}

// The message comes from the body, and then from the path.
template <class Question>
Route question(std::string_view method, std::string_view pattern) {
  const auto open = [](const Call& call) {
    return open_control(call.request, [&service = call.service, names = call.names](
                                          const std::string& body, const Respond& respond) {
      auto message = parsed<Question>(body);
      if constexpr (requires { message.name(); }) message.set_name(names.name);
      if constexpr (requires { message.version(); }) message.set_version(names.version);
      respond(reply_with(answer(service, message)));
    });
  };
  return {method, pattern, kRoleFor<Question>, open};
}

template <class Command>
Route command(std::string_view pattern) {
  const auto open = [](const Call& call) {
    return open_control(call.request, [&service = call.service, name = call.names.name](
                                          const std::string& body, const Respond& respond) {
      Command message;
      message.set_model_name(name);
      auto fields = parsed<protobuf::Struct>(body);
      if constexpr (requires { message.parameters(); }) {
        for (const auto& entry : (*fields.mutable_fields())["parameters"].struct_value().fields())
          (*message.mutable_parameters())[entry.first] = {};
      }
      carry_out(service, message, [respond](const std::optional<Error>& failure) {
        respond(failure ? HttpReply::of_error(*failure) : HttpReply::of_json("{}"));
      });
    });
  };
  return {"POST", pattern, kRoleFor<Command>, open};
}

Route plain(std::string_view pattern, Role role,
            const std::function<HttpReply(const Call&)>& make) {
  return {"GET", pattern, role, [make](const Call& call) {
            return open_control(call.request,
                                [reply = make(call)](const std::string& /*body*/,
                                                     const Respond& respond) { respond(reply); });
          }};
}

Route unsupported(std::string_view method, std::string_view pattern, std::string_view what) {
  return {method, pattern, Role::User, [what](const Call& /*call*/) -> std::shared_ptr<Handler> {
            fail(Code::Unimplemented, "{} are not supported", what);
          }};
}

HttpReply list_models(const Call& call) {
  protobuf::Struct reply;
  protobuf::ListValue& names = *(*reply.mutable_fields())["models"].mutable_list_value();
  for (std::string last; const ModelEntry& entry : call.service.engine.repository().entries()) {
    if (entry.model && std::exchange(last, entry.name) != entry.name)
      names.add_values()->set_string_value(entry.name);
  }
  return reply_with(reply);
}

std::shared_ptr<Handler> start_infer(const Call& call) {
  return open_infer(call.service, call.request, call.names, call.max_input_bytes);
}

std::shared_ptr<Handler> start_prediction(const Call& call) {
  return open_prediction(call.service, call.request, call.names);
}

HttpReply describe(const Call& call) {
  return HttpReply::of_json(describe_prediction(call.service, call.request, call.names));
}

HttpReply console(const Call& call) { return console_file(call.names.name); }

}  // namespace

const std::vector<Route>& routes() {
  using namespace inference;
  static const std::vector<Route> table = {
      {"POST", "/v2/models/NAME/[versions VERSION]/infer", Role::User, start_infer},
      {"POST", "/predictions/NAME/[VERSION]", Role::User, start_prediction},
      {"PUT", "/predictions/NAME/[VERSION]", Role::User, start_prediction},
      plain("/predictions/NAME/[VERSION]", Role::User, describe),
      question<ServerMetadataRequest>("GET", "/v2"),
      question<ServerLiveRequest>("GET", "/v2/health/live"),
      question<ServerReadyRequest>("GET", "/v2/health/ready"),
      plain("/v2/models", Role::User, list_models),
      question<ModelStatisticsRequest>("GET", "/v2/models/stats"),
      question<ModelMetadataRequest>("GET", "/v2/models/NAME/[versions VERSION]"),
      question<ModelReadyRequest>("GET", "/v2/models/NAME/[versions VERSION]/ready"),
      question<ModelConfigRequest>("GET", "/v2/models/NAME/[versions VERSION]/config"),
      question<ModelStatisticsRequest>("GET", "/v2/models/NAME/[versions VERSION]/stats"),
      question<RepositoryIndexRequest>("POST", "/v2/repository/index"),
      command<RepositoryModelLoadRequest>("/v2/repository/models/NAME/load"),
      command<RepositoryModelUnloadRequest>("/v2/repository/models/NAME/unload"),
      question<SystemSharedMemoryStatusRequest>("GET", "/v2/systemsharedmemory/status"),
      question<SystemSharedMemoryStatusRequest>("GET", "/v2/systemsharedmemory/region/NAME/status"),
      question<SystemSharedMemoryRegisterRequest>("POST",
                                                  "/v2/systemsharedmemory/region/NAME/register"),
      question<SystemSharedMemoryUnregisterRequest>("POST", "/v2/systemsharedmemory/unregister"),
      question<SystemSharedMemoryUnregisterRequest>(
          "POST", "/v2/systemsharedmemory/region/NAME/unregister"),
      question<CudaSharedMemoryStatusRequest>("GET", "/v2/cudasharedmemory/status"),
      question<CudaSharedMemoryStatusRequest>("GET", "/v2/cudasharedmemory/region/NAME/status"),
      question<CudaSharedMemoryUnregisterRequest>("POST", "/v2/cudasharedmemory/unregister"),
      question<CudaSharedMemoryUnregisterRequest>("POST",
                                                  "/v2/cudasharedmemory/region/NAME/unregister"),
      unsupported("POST", "/v2/cudasharedmemory/region/NAME/register", "regions of CUDA memory"),
      unsupported("GET", "/v2/trace/setting", "traces"),
      unsupported("POST", "/v2/trace/setting", "traces"),
      unsupported("GET", "/v2/models/NAME/trace/setting", "traces"),
      unsupported("POST", "/v2/models/NAME/trace/setting", "traces"),
      unsupported("GET", "/v2/logging", "log settings"),
      unsupported("POST", "/v2/logging", "log settings"),
      plain("/", Role::Anyone, console),
      plain("/console/NAME", Role::Anyone, console),
  };
  return table;
}

}  // namespace convserve
