#include <algorithm>
#include <climits>
#include <cmath>

#include "graph/text.h"
#include "imaging/postprocess.h"
#include "server/inference.h"

namespace convserve {
namespace {

constexpr int kDefaultQuality = 95;

void check_parameters(const OutputRequest& request) {
  const bool argmax = request.argmax.value_or(false);
  if (request.classification) {
    if (*request.classification < 1)
      reject("classification must be positive, not {}", *request.classification);
    if (argmax || request.threshold || request.encoding) {
      reject("classification cannot be combined with argmax, threshold or encoding");
    }
  }
  if (argmax && request.threshold) reject("argmax and threshold cannot be combined");
  if (!std::isfinite(request.threshold.value_or(0))) reject("threshold must be finite");
  if (const int64_t quality = request.quality.value_or(kDefaultQuality);
      quality < 1 || quality > 100) {
    reject("quality must be from 1 to 100, not {}", quality);
  }
}

// Triton's form: "score:index" or "score:index:label", for each sample if the model batches.
WireTensor classify(const ServedTensor& output, const Tensor& result, int64_t count, bool batches) {
  constexpr int64_t kMostClasses = 1'000'000;
  const int64_t samples = batches && !result.shape().empty() ? result.shape()[0] : 1;
  const int64_t classes = result.size() / std::max<int64_t>(samples, 1);
  if (classes > kMostClasses) {
    reject("classification takes at most {} values, but it has {}; for a mask, use argmax",
           kMostClasses, classes);
  }
  const std::vector<double> values = result.reals();
  std::vector<std::string> entries;
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (const Score& score :
         top_scores(std::span(values).subspan(sample * classes, classes), count)) {
      std::string entry =
          text("{:.{}f}:{}", score.value, is_floating(result.dtype()) ? 6 : 0, score.index);
      if (score.index < std::ssize(output.labels)) entry += ":" + output.labels[score.index];
      entries.push_back(std::move(entry));
    }
  }
  Shape shape = {std::min(count, classes)};
  if (batches) shape.insert(shape.begin(), samples);
  return WireTensor::of_strings(output.port.name, shape, entries);
}

// Protocol Buffers cannot serialise more; the margin is for everything beside the tensors.
void require_one_message(const std::vector<WireTensor>& outputs) {
  constexpr int64_t kLargestReply = INT_MAX - (int64_t{1} << 20);
  int64_t bytes = 0;
  for (const WireTensor& output : outputs) bytes += std::ssize(output.bytes);
  if (bytes > kLargestReply) {
    fail(Code::ResourceExhausted,
         "the reply would be {}, but one message holds 2 GiB; send a smaller input, or ask for a "
         "mask or an encoded image",
         format_bytes(bytes));
  }
}

}  // namespace

Inference::WantedOutput Inference::bind_output(const OutputRequest& request) const {
  WantedOutput wanted{.index = find_tensor(served_.outputs, request.name, "output"),
                      .request = request};
  with_context("output " + in_quotes(request.name), [&] {
    check_parameters(request);
    if (request.encoding) wanted.encoding = parse_encoding(*request.encoding);
  });
  // A client that sends and asks for plain tensors gets what the metadata promises, as from Triton.
  wanted.applies_postprocess =
      has_images_ || request.encoding || request.threshold || request.argmax.value_or(false);
  return wanted;
}

bool Inference::encodes_images() const {
  return std::ranges::any_of(
      outputs_, [](const WantedOutput& wanted) { return wanted.encoding.has_value(); });
}

WireTensor Inference::make_output(const WantedOutput& wanted, Tensor result) const {
  const ServedTensor& output = served_.outputs[wanted.index];
  const OutputRequest& request = wanted.request;
  const Postprocess config =
      wanted.applies_postprocess ? served_.image_config.postprocess : Postprocess{};
  const bool channels_last = served_.is_channels_last();
  result = activate(result, config.activation, channels_last);
  if (request.classification) {
    return classify(output, result, *request.classification, served_.max_batch_size > 0);
  }

  bool argmax = request.argmax.value_or(false);
  std::optional<double> threshold = request.threshold;
  if (!request.argmax && !threshold) {
    argmax = config.argmax && (result.shape().size() >= 4 || served_.outputs.size() == 1);
    threshold = config.threshold;
  }
  if (argmax) result = argmax_mask(result, channels_last);
  if (threshold) result = threshold_mask(result, static_cast<float>(*threshold));

  if (wanted.encoding) {
    const std::vector<std::string> files =
        encode_output(result, config,
                      {.encoding = *wanted.encoding,
                       .quality = static_cast<int>(request.quality.value_or(kDefaultQuality)),
                       .channels_last = channels_last,
                       .is_mask = argmax || threshold});
    return WireTensor::of_strings(output.port.name, {std::ssize(files)}, files);
  }
  return WireTensor::of(output.port.name,
                        argmax ? result : result.reshaped(output.to_client(result.shape())));
}

void Inference::add_outputs(const std::vector<Tensor>& results, Response& response) const {
  for (const WantedOutput& wanted : outputs_) {
    response.outputs.push_back(with_context("output " + in_quotes(wanted.request.name), [&] {
      return make_output(wanted, results[wanted.index]);
    }));
  }
  require_one_message(response.outputs);
}

}  // namespace convserve
