#include <grpcpp/create_channel.h>

#include <climits>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/endpoint.h"
#include "cli/remote_call.h"
#include "cli/table.h"
#include "inference.grpc.pb.h"

// What the command line does as a gRPC client.

namespace convserve {
namespace {

using Stub = inference::GRPCInferenceService::Stub;

class Client {
 public:
  explicit Client(const Connection& server) : url_(server.url) {
    if (url_.starts_with("http://") || url_.starts_with("https://")) {
      throw UsageError("--url takes HOST:PORT, such as 127.0.0.1:8001");
    }
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(INT_MAX);
    const TlsFiles& tls = server.tls;
    const bool uses_tls = server.uses_tls || !(tls.root + tls.certificate + tls.key).empty();
    channel_ = grpc::CreateCustomChannel(
        url_, uses_tls ? client_credentials(tls) : grpc::InsecureChannelCredentials(), arguments);
  }

  void infer(const Request& request) const {
    call_large_image(*v1::LargeImage::NewStub(channel_), request, url_);
  }

  template <class Question, class Answer>
  Answer call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Question&, Answer*),
              const Question& question = {}) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    Answer answer;
    const grpc::Status status = (Stub(channel_).*method)(&context, question, &answer);
    if (!status.ok()) fail(Code::Unavailable, "{}: {}", url_, status.error_message());
    return answer;
  }

 private:
  std::string url_;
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
  const inference::ServerMetadataResponse server = client.call(&Stub::ServerMetadata);
  const bool is_ready = client.call(&Stub::ServerReady).ready();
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
