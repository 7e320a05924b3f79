#include <google/protobuf/text_format.h>

#include <future>
#include <semaphore>

#include "base/text.h"
#include "engine/engine.h"
#include "imaging/encode.h"
#include "server/grpc/large_image_messages.h"
#include "server/http/content_coding.h"
#include "server/http/router.h"
#include "server/http/wire.h"
#include "server/protocol/messages.h"
#include "tests/fuzz/targets.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

std::string encoded(Encoding encoding) {
  const Tensor pixels = counting({5, 6, 3}).converted(DType::UInt8);
  std::string file;
  const ImageMetadata metadata{
      .resolution = Resolution{4, 4},
      .georeferencing = {.transform = {{5, 10, 0, 7, 0, -10}}, .is_point_sampled = true}};
  encode_image(
      {.encoding = encoding,
       .pixels = pixels.type(),
       .metadata = metadata,
       .declares_no_data = true},
      [&] { return Tensor(pixels); },
      [&](int64_t offset, std::string_view bytes) {
        file.resize(std::max<size_t>(file.size(), offset));
        file.replace(offset, bytes.size(), bytes);
      });
  return file;
}

std::vector<std::string> request_seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](const std::string& fields, std::string_view raw) {
    inference::ModelInferRequest message;
    if (!google::protobuf::TextFormat::ParseFromString(R"(model_name: "net" )" + fields,
                                                       &message)) {
      throw std::logic_error(fields);
    }
    if (!raw.empty()) message.add_raw_input_contents(raw);
    seeds.push_back(message.SerializeAsString());
  };
  const std::string tensor = R"(inputs { name: "x" datatype: "FP32" shape: [1, 3, 2, 2] })";
  add(R"(inputs { name: "x" datatype: "FP32" shape: [1, 3, 1, 1] contents { fp32_contents: [1, 2, 3] } })",
      "");
  for (
      const char* parameter :
      {R"("classification" value { int64_param: 2 })", R"("argmax" value { bool_param: true })",
       R"("threshold" value { double_param: 0.5 })", R"("encoding" value { string_param: "tiff" })",
       R"("encoding" value { string_param: "jpeg" })", R"("priority" value { uint64_param: 1 })",
       R"("image_region" value { string_param: "1,1,3,2" })",
       R"("image_level" value { int64_param: 0 })",
       R"("encoding" value { string_param: "tiff" } } parameters { key: "pyramid" value { bool_param: true })"}) {
    add(text("{} parameters {{ key: {} }}", tensor, parameter), counting({12}).bytes());
    for (const Encoding encoding : {Encoding::Png, Encoding::Jpeg, Encoding::Tiff}) {
      add(text(
              R"(inputs {{ name: "x" datatype: "BYTES" shape: [1] }} outputs {{ name: "y" }} parameters {{ key: {} }})",
              parameter),
          WireTensor::of_strings("x", {1}, {encoded(encoding)}).bytes);
    }
  }
  return seeds;
}

struct Server {
  TemporaryFolder folder;
  Engine engine{{.device = {.devices = "cpu", .threads = 1, .memory_limit = 16 << 20},
                 .max_queue_bytes = 64 << 20,
                 .max_image_pixels = 1 << 14}};

  ModelControl control{engine, {}};
  Service service{engine, control, {}};
  Router router{
      service, {.allowed_origins = {"https://example.org"}, .max_input_bytes = 1 << 20}, true};

  Server() {
    const ModelText model{
        "y = Conv(x, w)", {{"x", noise({1, 3, 2, 2})}}, {{"w", noise({3, 3, 1, 1})}}};
    engine.serve(source_at(folder.write("net.onnx", model.serialize())));
  }
};

Server& server() {
  static Server only;
  return only;
}

// As either service's first message. ModelInfer's goes all the way to its reply.
void read_request(const std::string& bytes) {
  const Service& service = server().service;
  if (v1::Start start; start.ParseFromString(bytes))
    import_start(start, service.engine.spill_folder());
  inference::ModelInferRequest message;
  if (!message.ParseFromString(bytes)) reject("gRPC would refuse it");
  std::promise<Reply> promise;
  std::future<Reply> future = promise.get_future();
  service.engine.infer(
      import_request(message),
      [promise = std::move(promise)](Reply reply) mutable { promise.set_value(std::move(reply)); });
  const Reply reply = future.get();
  if (!reply) throw Error(reply.error());
  inference::ModelInferResponse response;
  export_response(*reply, response);
}

std::vector<std::string> http_seeds() {
  const auto request = [](std::string_view line, std::string_view headers,
                          const std::string& body) {
    return text(
        "{} HTTP/1.1\r\nHost: localhost:1\r\n{}Transfer-Encoding: "
        "chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n\r\n",
        line, headers, body.size(), body);
  };
  const std::string_view infer = "POST /v2/models/net/versions/1/infer";
  const std::string input =
      R"({"id":"a","inputs":[{"name":"x","datatype":"FP32","shape":[1,3,1,1],)";
  const std::string plain =
      input +
      R"("data":[[1],[2.5],[NaN]]}],"outputs":[{"name":"y","parameters":{"classification":2}}]})";
  const std::string binary =
      input + R"("parameters":{"binary_data_size":12}}],"parameters":{"argmax":true}})";
  HttpReply packed = HttpReply::of_json(plain);
  compress_as_accepted("gzip", packed);
  const std::string png = encoded(Encoding::Png);
  return {
      request(infer, "Accept-Encoding: gzip;q=0.5, deflate\r\n", plain),
      request(infer, "Content-Encoding: gzip\r\n", packed.parts[0]),
      request(infer, text("Inference-Header-Content-Length: {}\r\n", binary.size()),
              binary + std::string(12, 'a')),
      request(infer, "Inference-Header-Content-Length: 0\r\n", std::string(12, 'a')),
      text("PUT /predictions/net?argmax&encoding=tiff HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}",
           png.size(), png),
      request("POST /predictions/net/1?threshold=0.5&image_region=1%2C1,3,2",
              "Content-Type: multipart/form-data; boundary=\"b\"\r\n",
              "--b\r\nA: b\r\n\r\n" + png + "\r\n--b--"),
      request("POST /v2/repository/index", "Origin: https://example.org\r\n", R"({"ready":true})"),
      request("POST /v2/repository/models/net/load", "", R"({"parameters":{"config":"{}"}})"),
      request("GET /v2/models/net/stats", "Origin: http://localhost:1\r\n", "{}")};
}

// As a connection would, in pieces of a size that the bytes decide.
void read_http(const std::string& bytes) {
  RequestParser parser;
  std::string_view rest = bytes;
  rest.remove_prefix(parser.take(rest));
  if (!parser.has_head()) reject("the head is cut short");
  HttpRequest request = parser.head();
  const auto woken = std::make_shared<std::counting_semaphore<>>(0);
  request.wake = [woken] { woken->release(); };
  const std::shared_ptr<Handler> handler = server().router.open(request);
  const std::shared_ptr<Handler> closer(handler.get(), std::mem_fn(&Handler::close));
  parser.send_body_to([&](std::string_view body) {
    for (size_t at = 0, piece = 1 + (bytes.size() % 61); at < body.size(); at += piece)
      handler->take(body.substr(at, piece));
  });
  parser.take(rest);
  if (!parser.is_done()) reject("the body is cut short");
  handler->end_body();
  while (!handler->reply()) woken->acquire();
}

}  // namespace

FuzzTarget http_target() { return {"http", http_seeds, read_http}; }

FuzzTarget request_target() { return {"request", request_seeds, read_request}; }

}  // namespace convserve::test
