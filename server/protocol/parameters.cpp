#include "server/protocol/parameters.h"

namespace convserve {

using inference::InferParameter;

std::optional<int64_t> as_integer(const InferParameter& value) {
  if (value.has_int64_param()) return value.int64_param();
  if (value.has_uint64_param()) return std::min<uint64_t>(value.uint64_param(), INT64_MAX);
  return std::nullopt;
}

bool set_output_parameter(OutputRequest& request, const std::string& key,
                          const InferParameter& value) {
  const auto require = [&](bool is_right, std::string_view type) {
    if (!is_right) reject("the parameter {} must be {}", key, type);
  };
  static const std::map<std::string, bool OutputRequest::*> flags = {
      {"keep_location", &OutputRequest::keep_location},
      {"palette", &OutputRequest::palette},
      {"pyramid", &OutputRequest::pyramid}};
  if (key == "classification" || key == "quality") {
    require(as_integer(value).has_value(), "an integer");
    (key == "quality" ? request.quality : request.classification) = as_integer(value);
  } else if (key == "bit_depth") {
    require(as_integer(value).has_value(), "an integer");
    request.bit_depth = as_integer(value);
  } else if (const auto flag = flags.find(key); flag != flags.end()) {
    require(value.has_bool_param(), "a bool");
    request.*flag->second = value.bool_param();
  } else if (key == "argmax") {
    require(value.has_bool_param(), "a bool");
    request.argmax = value.bool_param();
  } else if (key == "threshold") {
    require(value.has_double_param() || as_integer(value), "a number");
    request.threshold =
        value.has_double_param() ? value.double_param() : std::optional<double>(as_integer(value));
  } else if (key == "encoding") {
    require(value.has_string_param(), "a string");
    request.encoding = value.string_param();
  } else {
    return false;
  }
  return true;
}

bool set_request_parameter(Request& request, const std::string& key, const InferParameter& value) {
  for (const auto& [name, field] : {std::pair{"priority", &Request::priority},
                                    {"timeout", &Request::timeout_microseconds},
                                    {"image_level", &Request::level}}) {
    if (key != name) continue;
    const std::optional<int64_t> number = as_integer(value);
    if (!number || *number < 0) reject("the parameter {} must be an integer, 0 or more", key);
    request.*field = *number;
    return true;
  }
  if (key != "image_region") return false;
  request.region = Region::parse(value.string_param());
  return true;
}

}  // namespace convserve
