#include <google/protobuf/text_format.h>

#include <future>

#include "base/text.h"
#include "engine/engine.h"
#include "imaging/encode.h"
#include "server/grpc/large_image_messages.h"
#include "server/grpc/messages.h"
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

struct Service {
  TemporaryFolder folder;
  Engine engine{{.device = {.devices = "cpu", .threads = 1, .memory_limit = 16 << 20},
                 .max_queue_bytes = 64 << 20,
                 .max_image_pixels = 1 << 14}};

  Service() {
    const ModelText model{
        "y = Conv(x, w)", {{"x", noise({1, 3, 2, 2})}}, {{"w", noise({3, 3, 1, 1})}}};
    engine.serve(source_at(folder.write("net.onnx", model.serialize())));
  }
};

// As either service's first message. ModelInfer's goes all the way to its reply.
void read_request(const std::string& bytes) {
  static Service service;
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

}  // namespace

FuzzTarget request_target() { return {"request", request_seeds, read_request}; }

}  // namespace convserve::test
