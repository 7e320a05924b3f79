#include "server/http/infer_json.h"

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "server/protocol/messages.h"
#include "server/protocol/parameters.h"

namespace convserve {
namespace {

namespace json = boost::json;
using boost::system::error_code;
using inference::InferParameter;

constexpr size_t kDeepestJson = 100;
// Outside the tensors' data, where each takes many times the memory of its text.
constexpr size_t kMostJsonValues = 1 << 16;

// The elements of one `data` array, however it is nested. Its type may come after it.
struct JsonElements {
  // Booleans too. They become reals when the first real comes.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  // Each after its length, as in a BYTES tensor.
  std::string strings;

  void add(int64_t value) {
    reals.empty() ? integers.push_back(value) : reals.push_back(static_cast<double>(value));
  }

  void add(double value) {
    if (reals.empty()) reals.assign_range(std::exchange(integers, {}));
    reals.push_back(value);
  }

  std::string bytes_as(std::string_view datatype, const Shape& shape) {
    const bool has_numbers = !integers.empty() || !reals.empty();
    if (datatype == kBytesDatatype) {
      if (has_numbers) reject("the data of BYTES must be strings");
      return std::move(strings);
    }
    const std::optional<DType> dtype = parse_datatype(datatype);
    // No model takes it, as the engine will say.
    if (!dtype) return "";
    if (!strings.empty()) reject("the data of {} cannot be strings", datatype);
    if (is_floating(*dtype)) {
      if (reals.empty()) reals.assign_range(integers);
      return std::string(Tensor::from_reals({*dtype, shape}, reals).bytes());
    }
    for (const double value : reals) {
      // Past this, a double no longer says which integer was written.
      if (value != std::trunc(value) || std::abs(value) >= 0x1p53)
        reject("{} does not fit {}", value, datatype);
      integers.push_back(static_cast<int64_t>(value));
    }
    return std::string(exact_tensor({*dtype, shape}, integers).bytes());
  }
};

// Builds the document, but with each input's `data` as its place in `tensors`.
// NOLINTBEGIN(readability-identifier-naming): Boost.JSON looks for these names.
class RequestReader {
 public:
  static constexpr size_t max_object_size = SIZE_MAX;
  static constexpr size_t max_array_size = SIZE_MAX;
  static constexpr size_t max_key_size = json::string::max_size();
  static constexpr size_t max_string_size = json::string::max_size();

  bool on_document_begin(error_code& /*error*/) {
    document.reset();
    return true;
  }
  static bool on_document_end(error_code& /*error*/) { return true; }
  static bool on_comment_part(json::string_view /*part*/, error_code& /*error*/) { return true; }
  static bool on_comment(json::string_view /*part*/, error_code& /*error*/) { return true; }
  static bool on_number_part(json::string_view /*part*/, error_code& /*error*/) { return true; }

  bool on_key_part(json::string_view part, size_t /*size*/, error_code& /*error*/) {
    text_ += part;
    return true;
  }
  bool on_key(json::string_view part, size_t /*size*/, error_code& /*error*/) {
    const std::string key = std::exchange(text_, {}).append(part);
    if (depth_ == 1) is_in_inputs_ = key == "inputs";
    is_data_next_ = depth_ == kInputDepth && is_in_inputs_ && key == "data";
    document.push_key(key);
    return true;
  }
  bool on_object_begin(error_code& /*error*/) {
    begin_value("an object");
    ++depth_;
    return true;
  }
  bool on_object_end(size_t size, error_code& /*error*/) {
    --depth_;
    document.push_object(size);
    return true;
  }
  bool on_array_begin(error_code& /*error*/) {
    if (std::exchange(is_data_next_, false)) {
      document.push_uint64(tensors.size());
      data_ = &tensors.emplace_back();
    }
    if (data_ == nullptr) begin_value("an array");
    ++depth_;
    return true;
  }
  bool on_array_end(size_t size, error_code& /*error*/) {
    if (data_ == nullptr) document.push_array(size);
    if (--depth_ == kInputDepth) data_ = nullptr;
    return true;
  }

  bool on_string_part(json::string_view part, size_t size, error_code& error) {
    return on_key_part(part, size, error);
  }
  bool on_string(json::string_view part, size_t /*size*/, error_code& /*error*/) {
    const std::string whole = std::exchange(text_, {}).append(part);
    if (data_ != nullptr) {
      data_->strings += WireTensor::of_strings("", {1}, {whole}).bytes;
    } else {
      begin_value("a string");
      document.push_string(whole);
    }
    return true;
  }
  bool on_int64(int64_t value, json::string_view /*written*/, error_code& /*error*/) {
    if (data_ != nullptr) data_->add(value);
    if (is_outside_data()) document.push_int64(value);
    return true;
  }
  bool on_uint64(uint64_t value, json::string_view /*written*/, error_code& /*error*/) {
    if (data_ != nullptr) data_->add(static_cast<double>(value));
    if (is_outside_data()) document.push_uint64(value);
    return true;
  }
  bool on_double(double value, json::string_view /*written*/, error_code& /*error*/) {
    if (data_ != nullptr) data_->add(value);
    if (is_outside_data()) document.push_double(value);
    return true;
  }
  bool on_bool(bool value, error_code& /*error*/) {
    if (data_ != nullptr) data_->add(int64_t{value ? 1 : 0});
    if (is_outside_data()) document.push_bool(value);
    return true;
  }
  bool on_null(error_code& /*error*/) {
    is_data_next_ = false;
    begin_value("null");
    document.push_null();
    return true;
  }
  // NOLINTEND(readability-identifier-naming)

  json::value_stack document;
  std::vector<JsonElements> tensors;

 private:
  // Inside the request, its list of inputs, and one of those.
  static constexpr int kInputDepth = 3;

  void begin_value(std::string_view kind) {
    if (data_ != nullptr) reject("an input's data cannot hold {}", kind);
    if (is_data_next_) reject("an input's data must be an array, not {}", kind);
    if (++values_ > kMostJsonValues) {
      fail(Code::ResourceExhausted, "the JSON has more than {} values beside its data",
           kMostJsonValues);
    }
  }

  bool is_outside_data() {
    if (data_ == nullptr) begin_value("one value");
    return data_ == nullptr;
  }

  std::string text_;
  int depth_ = 0;
  size_t values_ = 0;
  bool is_in_inputs_ = false;
  bool is_data_next_ = false;
  JsonElements* data_ = nullptr;
};

// Null if it is absent, or is null.
const json::value* member(const json::value& object, std::string_view key, json::kind kind) {
  if (!object.is_object()) reject("expected an object, but found {}", to_string(object.kind()));
  const json::value* value = object.get_object().if_contains(key);
  if (value == nullptr || value->is_null()) return nullptr;
  if (value->kind() != kind) reject("'{}' must be a JSON {}", key, to_string(kind));
  return value;
}

const json::value& required(const json::value& object, std::string_view key, json::kind kind) {
  const json::value* value = member(object, key, kind);
  if (value == nullptr) reject("'{}' is missing", key);
  return *value;
}

std::string_view required_string(const json::value& object, std::string_view key) {
  return required(object, key, json::kind::string).get_string();
}

void read_parameters(const json::value& object, Parameters& parameters) {
  const json::value* given = member(object, "parameters", json::kind::object);
  if (given == nullptr) return;
  for (const auto& [key, value] : given->get_object()) {
    InferParameter parameter;
    switch (value.kind()) {
      case json::kind::bool_: parameter.set_bool_param(value.get_bool()); break;
      case json::kind::int64: parameter.set_int64_param(value.get_int64()); break;
      case json::kind::uint64: parameter.set_uint64_param(value.get_uint64()); break;
      case json::kind::double_: parameter.set_double_param(value.get_double()); break;
      case json::kind::string: parameter.set_string_param(std::string(value.get_string())); break;
      case json::kind::null: continue;
      default: reject("the parameter {} must be a string, a number or a bool", in_quotes(key));
    }
    parameters[std::string(key)] = std::move(parameter);
  }
}

void read_input(const json::value& object, std::vector<JsonElements>& tensors,
                inference::ModelInferRequest& message) {
  auto& input = *message.mutable_inputs()->rbegin();
  input.set_datatype(required_string(object, "datatype"));
  for (const json::value& size : required(object, "shape", json::kind::array).get_array()) {
    if (!size.is_int64() || size.get_int64() < 0) reject("its shape must be integers, 0 or more");
    input.add_shape(size.get_int64());
  }
  read_parameters(object, *input.mutable_parameters());
  const json::value* data = member(object, "data", json::kind::uint64);
  const bool is_shared = input.parameters().contains(kRegionParameter);
  const std::array sources = {data != nullptr, is_shared,
                              input.parameters().contains(kBinarySizeParameter)};
  if (std::ranges::count(sources, true) != 1)
    reject("it needs exactly one of data, {} and {}", kBinarySizeParameter, kRegionParameter);
  if (is_shared) return;
  std::string& bytes = *message.add_raw_input_contents();
  if (data == nullptr) return;
  bytes = std::exchange(tensors[data->get_uint64()], {})
              .bytes_as(input.datatype(), {input.shape().begin(), input.shape().end()});
}

json::object parameters_json(const Parameters& parameters) {
  json::object object;
  for (const auto& [key, value] : parameters) {
    if (value.has_bool_param()) object[key] = value.bool_param();
    if (value.has_string_param()) object[key] = value.string_param();
    if (value.has_double_param()) object[key] = value.double_param();
    if (const std::optional<int64_t> integer = as_integer(value)) object[key] = *integer;
  }
  return object;
}

// Like Triton, it widens floats to doubles, and writes NaN and the infinities as Python does.
void append_real(std::string& to, double value) {
  if (std::isnan(value) || std::isinf(value)) {
    if (value < 0) to += '-';
    to += std::isnan(value) ? "NaN" : "Infinity";
    return;
  }
  std::array<char, 32> digits{};
  const std::string_view written(digits.data(),
                                 std::to_chars(digits.begin(), digits.end(), value).ptr);
  to += written;
  if (written.find_first_of(".e") == std::string_view::npos) to += ".0";
}

void append_elements(std::string& to, const WireTensor& output) {
  if (output.datatype == kBytesDatatype) {
    for (const std::string_view element : output.strings()) {
      if (as_utf8(element) != element) {
        reject("output {} is not text, so JSON cannot hold it; set its parameter binary_data",
               in_quotes(output.name));
      }
      to += json::serialize(json::string_view(element)) + ',';
    }
    return;
  }
  const Tensor tensor = output.tensor();
  const int64_t width = size_of(tensor.dtype());
  for (int64_t i = 0; i < std::ssize(output.bytes); i += width) {
    if (is_floating(tensor.dtype())) {
      append_real(to, load_real(tensor.dtype(), tensor.data() + i));
    } else if (const int64_t value = load_integer(tensor.dtype(), tensor.data() + i);
               tensor.dtype() == DType::Bool) {
      to += value != 0 ? "true" : "false";
    } else {
      to += std::to_string(value);
    }
    to += ',';
  }
}

// Without its closing brace, so that more can follow.
std::string opened(const json::object& object) {
  std::string written = json::serialize(object);
  written.pop_back();
  return written;
}

void close_list(std::string& to) {
  if (to.back() == ',') to.pop_back();
  to += ']';
}

}  // namespace

void parse_infer_json(std::string_view written, inference::ModelInferRequest& message) {
  json::parse_options options;
  options.max_depth = kDeepestJson;
  options.numbers = json::number_precision::precise;
  options.allow_infinity_and_nan = true;
  json::basic_parser<RequestReader> parser(options);
  // Some Windows tools begin a file with it.
  if (written.starts_with("\xEF\xBB\xBF")) written.remove_prefix(3);
  error_code error;
  const size_t used = parser.write_some(false, written.data(), written.size(), error);
  if (error == json::error::too_deep) reject("the JSON is nested more than {} deep", kDeepestJson);
  if (error || used < written.size()) {
    reject("the body is not JSON at byte {} of {}: {}", used, written.size(),
           error ? error.message() : "more follows the request");
  }
  const json::value root = parser.handler().document.release();
  if (const json::value* id = member(root, "id", json::kind::string))
    message.set_id(std::string(id->get_string()));
  read_parameters(root, *message.mutable_parameters());
  for (const json::value& input : required(root, "inputs", json::kind::array).get_array()) {
    const std::string_view name =
        with_context("an input", [&] { return required_string(input, "name"); });
    message.add_inputs()->set_name(name);
    with_context("input " + in_quotes(name),
                 [&] { read_input(input, parser.handler().tensors, message); });
  }
  const json::value* outputs = member(root, "outputs", json::kind::array);
  if (outputs == nullptr) return;
  for (const json::value& output : outputs->get_array()) {
    with_context("an output", [&] {
      auto& added = *message.add_outputs();
      added.set_name(required_string(output, "name"));
      read_parameters(output, *added.mutable_parameters());
    });
  }
}

std::string format_infer_json(const inference::ModelInferResponse& message) {
  json::object head = {{"model_name", message.model_name()},
                       {"model_version", message.model_version()}};
  if (!message.id().empty()) head["id"] = message.id();
  if (!message.parameters().empty()) head["parameters"] = parameters_json(message.parameters());
  std::string written = opened(head) + R"(,"outputs":[)";
  for (int i = 0; const auto& output : message.outputs()) {
    const WireTensor tensor{output.name(),
                            output.datatype(),
                            {output.shape().begin(), output.shape().end()},
                            message.raw_output_contents(i++)};
    json::object entry = {{"name", tensor.name}, {"datatype", tensor.datatype}};
    entry["shape"] = json::array(tensor.shape.begin(), tensor.shape.end());
    if (!output.parameters().empty()) entry["parameters"] = parameters_json(output.parameters());
    written += opened(entry);
    if (output.parameters().empty()) {
      append_elements(written += R"(,"data":[)", tensor);
      close_list(written);
    }
    written += "},";
  }
  close_list(written);
  written += '}';
  return written;
}

}  // namespace convserve
