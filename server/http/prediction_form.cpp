#include "server/http/prediction_form.h"

#include <charconv>
#include <ranges>

#include "base/text.h"
#include "engine/listings.h"
#include "server/http/wire.h"
#include "server/protocol/parameters.h"

namespace convserve {
namespace {

template <class Number>
bool parses_as(std::string_view written, Number& number) {
  const auto [end, error] = std::from_chars(written.begin(), written.end(), number);
  return error == std::errc() && end == written.end();
}

// A key without a value is a flag that is set.
inference::InferParameter typed_value(const std::string& written) {
  inference::InferParameter value;
  if (const std::string word = lower_case(written);
      word.empty() || word == "true" || word == "false") {
    value.set_bool_param(word != "false");
  } else if (int64_t integer = 0; parses_as(written, integer)) {
    value.set_int64_param(integer);
  } else if (double real = 0; parses_as(written, real)) {
    value.set_double_param(real);
  } else {
    value.set_string_param(written);
  }
  return value;
}

void read_query(std::string_view query, Request& request, OutputRequest& output) {
  for (const auto part : std::views::split(query, '&')) {
    const std::string_view pair(part);
    if (pair.empty()) continue;
    const size_t sign = std::min(pair.find('='), pair.size());
    const std::string key = percent_decoded(pair.substr(0, sign));
    const std::string value = percent_decoded(pair.substr(std::min(sign + 1, pair.size())));
    if (key == "output") {
      output.name = value;
    } else if (!set_output_parameter(output, key, typed_value(value)) &&
               !set_request_parameter(request, key, typed_value(value))) {
      reject(
          "the query's key {} is not one of output, classification, argmax, threshold, encoding, "
          "quality, bit_depth, pyramid, palette, keep_location, image_level, image_region, "
          "priority "
          "and timeout",
          in_quotes(key));
    }
  }
}

// It has a label for each channel, or more channels than a picture, and nothing says what else to
// do.
bool is_a_segmenters(const ServedTensor& output) {
  const Shape shape = output.port.shape.value_or(Shape{});
  if (shape.size() < 4 || output.postprocess.threshold ||
      !output.postprocess.picked_channels.empty())
    return false;
  const int64_t channels = output.channels == ChannelAxis::Last ? shape.back() : shape[1];
  return channels > 4 || (channels > 1 && channels == std::ssize(output.labels));
}

}  // namespace

PredictionForm::PredictionForm(const ModelInterface& served, std::string_view query) {
  if (served.inputs.size() != 1)
    reject("the model has {} inputs, so one file is not enough; use /v2", served.inputs.size());
  OutputRequest& output = request.outputs.emplace_back();
  read_query(query, request, output);
  const bool asks_for_picture = output.encoding || output.argmax.value_or(false);
  if (served.detector && (output.name == kObjectsOutput ||
                          (output.name.empty() && !output.classification && !asks_for_picture))) {
    kind = Kind::Objects;
    output.name = kObjectsOutput;
    labels = served.detector->head.labels;
    return;
  }
  const ServedTensor& made = served.outputs.at(
      output.name.empty() ? 0 : find_tensor(served.outputs, output.name, "output"));
  output.name = made.port.name;
  labels = made.labels;
  if (output.classification || (holds_scores(made.port) && !asks_for_picture)) {
    kind = Kind::Classes;
    output.classification = output.classification.value_or(kDefaultTopK);
  } else if (!output.argmax && !output.threshold && is_a_segmenters(made)) {
    output.argmax = true;
  }
}

}  // namespace convserve
