#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/objects_form.h"
#include "engine/prepared_input.h"
#include "engine/request.h"
#include "repository/model_interface.h"

namespace convserve {

// In one request.
constexpr int64_t kMostImages = 1 << 16;

// A request whose inputs and outputs have been matched to a model's. Nothing in it is decoded yet.
class BoundRequest {
 public:
  // What was sent for one of the model's inputs: a tensor, files, or one file that is streamed.
  struct SentInput {
    // Complete for a tensor.
    PreparedInput prepared;
    std::vector<std::string_view> files;
    std::shared_ptr<ByteBuffer> streamed_file;
  };

  // Refuses all that can be seen to be wrong without decoding. Both arguments must outlive it.
  BoundRequest(const ModelInterface& served, const Request& request, size_t max_rank);

  bool has_images() const { return has_images_; }
  int64_t batch_size() const { return batch_size_; }
  // In the model's order.
  const std::vector<SentInput>& inputs() const { return inputs_; }
  const std::vector<OutputForm>& outputs() const { return outputs_; }
  const std::optional<ObjectsForm>& objects() const { return objects_; }
  int64_t level() const { return request_.level; }
  const std::optional<Region>& region() const { return request_.region; }
  const std::optional<Block>& block() const { return request_.block; }
  int64_t chunk_side() const { return request_.chunk_side; }
  // Whether the config's `tiles` apply. A tensor of one tile's size needs none.
  bool runs_on_tiles() const;

 private:
  void bind_inputs(const Request& request);
  void bind_outputs(const Request& request);
  void bind_output(const OutputRequest& output);
  SentInput bind_input(const ServedTensor& input, const WireTensor& sent) const;
  void bind_batch(const WireTensor& sent, bool is_first);

  const ModelInterface& served_;
  const Request& request_;
  std::vector<SentInput> inputs_;
  std::vector<OutputForm> outputs_;
  std::optional<ObjectsForm> objects_;
  bool has_images_ = false;
  int64_t batch_size_ = 1;
};

}  // namespace convserve
