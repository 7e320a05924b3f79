#include <grpcpp/create_channel.h>

#include <climits>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/endpoint.h"
#include "cli/remote_call.h"
#include "cli/table.h"
#include "inference.grpc.pb.h"
#include "server/grpc/credentials.h"

// What the command line does as a gRPC client.

namespace convserve {
namespace {

using Stub = inference::GRPCInferenceService::Stub;

class Client {
 public:
  explicit Client(const Connection& server) : url_(server.url), token_(server.token) {
    if (url_.starts_with("http://") || url_.starts_with("https://")) {
      throw UsageError("--url takes HOST:PORT, such as 127.0.0.1:8001");
    }
    if (token_.empty() && !server.token_file.empty())
      token_ = read_tokens(server.token_file).front();
    if (!is_token(token_)) throw UsageError("a token is printable ASCII without spaces");
    grpc::ChannelArguments arguments;
    // A load balancer would drop a connection that is silent while a long job waits or computes.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    arguments.SetMaxReceiveMessageSize(INT_MAX);
    const TlsFiles& tls = server.tls;
    const bool uses_tls = server.uses_tls || !(tls.root + tls.certificate + tls.key).empty();
    channel_ = grpc::CreateCustomChannel(
        url_, uses_tls ? client_credentials(tls) : grpc::InsecureChannelCredentials(), arguments);
  }

  void infer(const Request& request) const {
    grpc::ClientContext context;
    add_token(context);
    call_large_image(*v1::LargeImage::NewStub(channel_), context, request, url_);
  }

  template <class Question, class Answer>
  Answer call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Question&, Answer*),
              const Question& question = {}) const {
    grpc::ClientContext context;
    add_token(context);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    Answer answer;
    const grpc::Status status = (Stub(channel_).*method)(&context, question, &answer);
    if (status.error_code() == grpc::UNAUTHENTICATED && token_.empty())
      fail(Code::Unauthenticated, "{} needs a token; give --token-file, or set CONVSERVE_TOKEN",
           url_);
    if (!status.ok()) fail(Code::Unavailable, "{}: {}", url_, status.error_message());
    return answer;
  }

 private:
  void add_token(grpc::ClientContext& context) const {
    if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
  }

  std::string url_;
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
};

class RemoteEndpoint : public Endpoint {
 public:
  RemoteEndpoint(const Connection& server, const std::string& model)
      : client_(server), name_(model) {
    const size_t colon = model.rfind(':');
    if (colon != std::string::npos && parse_version(model.substr(colon + 1))) {
      name_ = model.substr(0, colon);
      version_ = model.substr(colon + 1);
    }
    inference::ModelMetadataRequest question;
    question.set_name(name_);
    question.set_version(version_);
    const inference::ModelMetadataResponse metadata = client_.call(&Stub::ModelMetadata, question);
    const auto port_of = [](const auto& tensor) {
      return Port{.name = tensor.name(),
                  .shape = Shape(tensor.shape().begin(), tensor.shape().end())};
    };
    for (const auto& tensor : metadata.inputs()) inputs.push_back(port_of(tensor));
    for (const auto& tensor : metadata.outputs()) outputs.push_back(port_of(tensor));
    finds_objects = metadata.properties().contains(std::string(kObjectsOutput));
  }

  void infer(Request request) override {
    request.model = name_;
    request.version = version_;
    client_.infer(request);
  }

 private:
  Client client_;
  std::string name_;
  std::string version_;
};

}  // namespace

std::unique_ptr<Endpoint> open_remote(const Connection& server, const std::string& model) {
  return std::make_unique<RemoteEndpoint>(server, model);
}

int status(const Connection& connection) {
  const Client client(connection);
  const bool is_ready = client.call(&Stub::ServerReady).ready();
  inference::ServerMetadataResponse server;
  try {
    server = client.call(&Stub::ServerMetadata);
  } catch (const Error& error) {
    // Docker's health check has no token, and needs only the exit status.
    if (error.code() != Code::Unauthenticated) throw;
    std::cout << printable(text("The server is {}. To list its models, {}",
                                is_ready ? "ready" : "not ready", error.what()))
              << '\n';
    return is_ready ? 0 : 1;
  }
  const inference::RepositoryIndexResponse index = client.call(&Stub::RepositoryIndex);
  std::vector<std::vector<std::string>> rows = {{"model", "version", "state", "reason"}};
  for (const auto& model : index.models()) {
    rows.push_back({model.name(), model.version(), model.state(), model.reason()});
  }
  std::cout << printable(text("{} {} at {} is {}", server.name(), server.version(), connection.url,
                              is_ready ? "ready" : "not ready"))
            << "\n\n"
            << format_table(rows, "<><<");
  return is_ready ? 0 : 1;
}

}  // namespace convserve
