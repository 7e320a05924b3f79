#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/output_form.h"
#include "engine/request.h"
#include "imaging/preprocess.h"
#include "repository/model_interface.h"

namespace convserve {

// One of the graph's inputs. Exactly one of `value`, `stream` and `image` is set.
struct PreparedInput {
  // Among the request's inputs.
  size_t sent_index = 0;
  TensorType type;
  std::optional<Tensor> value;
  // Elements that are on their way or on disk. Without an order, the plan chooses one.
  std::shared_ptr<ByteBuffer> stream;
  std::optional<AxisOrder> order;
  // A file whose header has been read.
  std::shared_ptr<ImageRows> image;
  // For each encoded image.
  std::vector<Provenance> sources;
};

// A request, matched to a model's inputs and outputs.
class BoundRequest {
 public:
  // Refuses all that can be seen to be wrong without decoding. Both arguments must outlive it.
  BoundRequest(const ModelInterface& served, const Request& request, size_t max_rank);

  bool has_images() const { return has_images_; }
  int64_t batch_size() const { return batch_size_; }
  const std::vector<OutputForm>& outputs() const { return outputs_; }
  const std::optional<Region>& region() const { return region_; }

  // Decodes the images that came whole, and waits for the headers of those that are streamed.
  std::vector<PreparedInput> prepare_inputs(int64_t max_image_pixels,
                                            const SpillFolder& spill_folder,
                                            Response& response) const;

 private:
  struct SentInput {
    PreparedInput prepared;
    std::vector<std::string_view> files;
    std::shared_ptr<ByteBuffer> streamed_file;
  };

  void bind_inputs(const Request& request);
  SentInput bind_input(const ServedTensor& input, const WireTensor& sent) const;
  void bind_batch(const WireTensor& sent, bool is_first);

  const ModelInterface& served_;
  int64_t level_;
  std::optional<Region> region_;
  std::vector<SentInput> inputs_;
  std::vector<OutputForm> outputs_;
  bool has_images_ = false;
  int64_t batch_size_ = 1;
};

// As the reply's parameters for that image of the request, unless it changes nothing.
void add_mapping(const ImageMapping& mapping, size_t image, Response& response);

}  // namespace convserve
