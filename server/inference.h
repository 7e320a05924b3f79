#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "imaging/codec.h"
#include "server/model_interface.h"
#include "server/request.h"

namespace convserve {

// One request's way to the graph's input tensors, and back from its output tensors.
class Inference {
 public:
  // Refuses all that can be seen to be wrong without decoding. Both arguments must outlive it.
  Inference(const ModelInterface& served, const Request& request);

  bool has_images() const { return has_images_; }
  bool encodes_images() const;
  int64_t batch_size() const { return batch_size_; }

  std::vector<Tensor> prepare_inputs(int64_t max_image_pixels, Response& response) const;
  void add_outputs(const std::vector<Tensor>& results, Response& response) const;

 private:
  struct SentInput {
    std::optional<Tensor> tensor;
    std::vector<std::string_view> files;
  };
  struct WantedOutput {
    size_t index = 0;
    OutputRequest request;
    std::optional<Encoding> encoding;
    bool applies_postprocess = false;
  };

  void bind_inputs(const Request& request);
  static SentInput bind_input(const ServedTensor& input, const WireTensor& sent);
  void bind_batch(const WireTensor& sent, bool is_first);
  WantedOutput bind_output(const OutputRequest& request) const;
  WireTensor make_output(const WantedOutput& wanted, Tensor result) const;

  const ModelInterface& served_;
  std::vector<SentInput> inputs_;
  std::vector<WantedOutput> outputs_;
  bool has_images_ = false;
  int64_t batch_size_ = 1;
};

}  // namespace convserve
