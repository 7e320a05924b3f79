#include "server/http/infer_handler.h"

#include <charconv>

#include "base/text.h"
#include "server/http/content_coding.h"
#include "server/http/infer_json.h"
#include "server/protocol/exchange.h"
#include "server/protocol/parameters.h"

namespace convserve {
namespace {

constexpr std::string_view kJsonLengthHeader = "Inference-Header-Content-Length";

std::optional<int64_t> json_length(const HttpRequest& request) {
  const std::string_view written = request.header(lower_case(kJsonLengthHeader));
  if (written.empty()) return std::nullopt;
  int64_t length = -1;
  const char* end = std::from_chars(written.begin(), written.end(), length).ptr;
  if (end != written.end() || length < 0 || length > request.body_size.value_or(INT64_MAX))
    reject("{} must be from 0 to the body's size, not {}", kJsonLengthHeader, in_quotes(written));
  return length;
}

bool is_set(const Parameters& parameters, const std::string& key, bool otherwise) {
  const auto found = parameters.find(key);
  if (found == parameters.end()) return otherwise;
  if (!found->second.has_bool_param()) reject("the parameter {} must be a bool", key);
  return found->second.bool_param();
}

// For a body that is one tensor and nothing else: a batch of one, whose size gives its free axis.
void describe_raw_input(const ModelInterface& served, inference::ModelInferRequest& message) {
  if (served.inputs.size() != 1) reject("a body without JSON needs a model with one input");
  const ServedTensor& input = served.inputs[0];
  Shape shape = input.shape.value_or(Shape{kDynamic});
  if (shape.size() > 1 && shape[0] == kDynamic &&
      (served.max_batch_size > 0 || std::ranges::count(shape, kDynamic) > 1))
    shape[0] = 1;
  const auto free_axis = std::ranges::find(shape, kDynamic);
  if (std::ranges::count(shape, kDynamic) > 1) {
    reject(
        "the size of a body without JSON does not give the shape {}; send a picture to "
        "/predictions",
        format_shape(shape));
  }
  if (free_axis != shape.end()) {
    *free_axis = 1;
    const int64_t step = std::max<int64_t>(TensorType{input.port.dtype, shape}.bytes(), 1);
    *free_axis = std::ssize(message.raw_input_contents(0)) / step;
  }
  auto& added = *message.add_inputs();
  added.set_name(input.port.name);
  added.set_datatype(datatype_of(input.port.dtype));
  added.mutable_shape()->Assign(shape.begin(), shape.end());
  (*message.mutable_parameters())["binary_data_output"].set_bool_param(true);
}

// Turns the body into the message that gRPC would have brought. Binary tensors go straight to their
// places in it as they arrive.
class InferHandler : public Handler, public std::enable_shared_from_this<InferHandler> {
 public:
  InferHandler(Service& service, const HttpRequest& request, const ModelName& model,
               int64_t max_json_bytes)
      : service_(service),
        wake_(request.wake),
        accept_encoding_(request.header("accept-encoding")),
        max_json_bytes_(max_json_bytes),
        memory_(service.engine.new_claim()) {
    message_.set_model_name(model.name);
    message_.set_model_version(model.version);
    counting_failure([&] {
      json_left_ = json_length(request);
      require_size(request.body_size.value_or(0));
      require_json_size(json_left_.value_or(request.body_size.value_or(0)));
    });
    is_raw_ = json_left_ == 0;
    if (is_raw_) tensors_.push_back({message_.add_raw_input_contents(), INT64_MAX});
  }

  void take(std::string_view bytes) override {
    counting_failure([&] {
      require_size(received_ += std::ssize(bytes));
      claim(std::ssize(bytes));
      if (json_left_ != 0) {
        const std::string_view part = bytes.substr(0, json_left_.value_or(INT64_MAX));
        require_json_size(std::ssize(json_ += part));
        bytes.remove_prefix(part.size());
        if (json_left_) *json_left_ -= std::ssize(part);
        if (json_left_ == 0) parse();
      }
      take_tensors(bytes);
    });
  }

  void end_body() override {
    counting_failure([&] {
      if (!json_left_) parse();
      if (is_raw_) {
        const ModelEntry entry =
            service_.engine.repository().find(message_.model_name(), message_.model_version());
        describe_raw_input(entry.ready_model()->served, message_);
      } else if (json_left_ > 0 || !tensors_.empty()) {
        reject("the body ends before all the bytes that {} and {} promise", kJsonLengthHeader,
               kBinarySizeParameter);
      }
      is_binary_by_default_ = is_set(message_.parameters(), "binary_data_output", false);
      for (const auto& output : message_.outputs())
        is_binary_.push_back(is_set(output.parameters(), "binary_data", is_binary_by_default_));
    });
    // The engine claims the message for itself.
    memory_->release_all();
    const auto check_wanted = [this] {
      if (is_closed_) fail(Code::Cancelled, "the client has gone");
    };
    exchange_.submit(service_, message_, response_, check_wanted,
                     [self = shared_from_this()](std::optional<Error> failure) {
                       self->failure_ = std::move(failure);
                       self->is_done_ = true;
                       self->wake_();
                     });
  }

  std::optional<HttpReply> reply() override {
    if (!is_done_) return std::nullopt;
    if (failure_) throw Error(*failure_);
    std::vector<int> binary_outputs;
    int64_t longest_text = 0;
    for (int i = 0; i < response_.outputs_size(); ++i) {
      auto& output = *response_.mutable_outputs(i);
      const int64_t size = std::ssize(response_.raw_output_contents(i));
      if (output.parameters().contains(kRegionParameter)) continue;
      if (is_binary_.empty() ? is_binary_by_default_ : is_binary_[i]) {
        (*output.mutable_parameters())[kBinarySizeParameter].set_int64_param(size);
        binary_outputs.push_back(i);
      } else {
        longest_text += size * (output.datatype() == "FP16" ? 12 : 6);
      }
    }
    const std::shared_ptr<Claim>& buffers = exchange_.buffers();
    with_context("the reply as JSON", [&] { buffers->grow(Use::Replies, longest_text); });
    HttpReply reply = HttpReply::of_json(format_infer_json(response_));
    if (!binary_outputs.empty()) {
      reply.headers["Content-Type"] = "application/octet-stream";
      reply.headers[std::string(kJsonLengthHeader)] = std::to_string(reply.size());
    }
    for (const int i : binary_outputs)
      reply.parts.push_back(std::move(*response_.mutable_raw_output_contents(i)));
    compress_as_accepted(accept_encoding_, reply);
    buffers->overdraw(Use::Replies, reply.size() - buffers->bytes(Use::Replies));
    reply.held = buffers;
    return reply;
  }

  void close() override {
    is_closed_ = true;
    if (!is_done_) service_.engine.recheck_requests();
  }

 private:
  struct ArrivingTensor {
    std::string* bytes;
    int64_t left;
  };

  // By way of the engine, so that it shows in the model's metrics as it would over gRPC.
  template <class Work>
  void counting_failure(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      service_.engine.infer(
          {.model = message_.model_name(), .version = message_.model_version(), .defect = error},
          [](const Reply& /*reply*/) {});
      throw;
    }
  }

  void claim(int64_t bytes) {
    memory_->grow(Use::Messages, bytes, service_.engine.buffers().headroom());
  }

  void require_size(int64_t bytes) const {
    if (bytes <= service_.max_message_bytes()) return;
    fail(Code::ResourceExhausted, "the body is past the limit of {} (--max-message-bytes)",
         format_bytes(service_.max_message_bytes()));
  }

  void require_json_size(int64_t bytes) const {
    if (bytes <= max_json_bytes_) return;
    fail(
        Code::ResourceExhausted,
        "the JSON is past the limit of {} (--http-max-input-size); send the tensors as binary data",
        format_bytes(max_json_bytes_));
  }

  void parse() {
    // Each number is held in 8 bytes, in a list that may double, and then in its tensor.
    const int64_t working_bytes = 24 * std::ranges::count(json_, ',');
    claim(working_bytes);
    parse_infer_json(json_, message_);
    memory_->shrink(Use::Messages, working_bytes + std::ssize(std::exchange(json_, {})));
    int64_t promised = 0;
    for (int raw = 0; const auto& input : message_.inputs()) {
      if (input.parameters().contains(kRegionParameter)) continue;
      std::string* bytes = message_.mutable_raw_input_contents(raw++);
      claim(std::ssize(*bytes));
      if (!input.parameters().contains(kBinarySizeParameter)) continue;
      const int64_t size = as_integer(input.parameters().at(kBinarySizeParameter)).value_or(-1);
      if (size < 0) reject("{} must be an integer, 0 or more", kBinarySizeParameter);
      require_size(size);
      require_size(promised += size);
      // Its pages take no memory until they are written.
      bytes->reserve(size);
      if (size > 0) tensors_.push_back({bytes, size});
    }
  }

  void take_tensors(std::string_view bytes) {
    while (!bytes.empty()) {
      if (tensors_.empty()) reject("the body goes on after its last tensor");
      ArrivingTensor& tensor = tensors_.front();
      const std::string_view part = bytes.substr(0, tensor.left);
      tensor.bytes->append(part);
      bytes.remove_prefix(part.size());
      tensor.left -= std::ssize(part);
      if (tensor.left == 0) tensors_.pop_front();
    }
  }

  Service& service_;
  const Wake wake_;
  const std::string accept_encoding_;
  const int64_t max_json_bytes_;
  const std::shared_ptr<Claim> memory_;

  int64_t received_ = 0;
  // None if all of the body is JSON.
  std::optional<int64_t> json_left_;
  std::string json_;
  bool is_raw_ = false;
  std::deque<ArrivingTensor> tensors_;
  bool is_binary_by_default_ = false;
  std::vector<bool> is_binary_;

  inference::ModelInferRequest message_;
  inference::ModelInferResponse response_;
  Exchange exchange_;
  std::optional<Error> failure_;
  std::atomic<bool> is_done_ = false;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace

std::shared_ptr<Handler> open_infer(Service& service, const HttpRequest& request,
                                    const ModelName& model, int64_t max_json_bytes) {
  return std::make_shared<InferHandler>(service, request, model, max_json_bytes);
}

}  // namespace convserve
