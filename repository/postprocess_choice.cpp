#include "repository/postprocess_choice.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace convserve {
namespace {

bool changes_values(const Postprocess& block) {
  return block.activation != Activation::None || block.threshold || block.argmax;
}

bool could_be_meant_for(const Postprocess& block, const Port& output) {
  if (block.to_image_size && output.shape && output.shape->size() < 3) return false;
  if (block.argmax && output.shape && output.shape->size() < 4) return false;
  return block.activation == Activation::None || is_floating(output.dtype);
}

void apply_unnamed(const Postprocess& block, std::vector<ServedTensor>& outputs) {
  std::vector<std::string> names;
  for (ServedTensor& output : outputs) {
    if (!output.postprocess.output.empty()) continue;
    if (outputs.size() > 1 && !could_be_meant_for(block, output.port)) continue;
    output.postprocess = block;
    names.push_back(in_quotes(output.port.name));
  }
  if (names.size() == 1 || !changes_values(block)) return;
  if (names.empty()) reject("a postprocess suits no output; add `output: \"NAME\"` to it");
  reject(
      "postprocess could be for any of the outputs {}; add `output: \"NAME\"` to it, and repeat "
      "it for each output that needs one",
      join(names));
}

}  // namespace

void choose_postprocess(const std::vector<Postprocess>& blocks,
                        std::vector<ServedTensor>& outputs) {
  std::set<std::string> named;
  for (const Postprocess& block : blocks) {
    if (block.objects) continue;
    if (!named.insert(block.output).second) {
      reject("two postprocess blocks have {}",
             block.output.empty() ? "no `output`" : "the output " + in_quotes(block.output));
    }
    if (block.output.empty()) continue;
    outputs[find_tensor(outputs, block.output, "output")].postprocess = block;
  }
  for (const Postprocess& block : blocks) {
    if (block.output.empty() && !block.objects) apply_unnamed(block, outputs);
  }
}

}  // namespace convserve
