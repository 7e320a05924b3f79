#pragma once

#include "engine/admission.h"
#include "engine/decoder_memory.h"
#include "engine/image_fit.h"

namespace convserve {

// What a request runs in place of its model's plan, when it comes back from its tail or its tiles.
struct SubnetRun {
  PlanCache* plans;
  // The run writes these, whose memory is claimed already.
  std::vector<Tensor> outputs;
  std::function<void()> then;
};

// A request that is ready for the queue: the type of each input is known, and so is its plan's key.
struct PreparedRequest {
  std::shared_ptr<Ticket> ticket;
  QueuePlace place;
  std::vector<PreparedInput> inputs;
  ImageFit fit;
  std::vector<OutputForm> outputs;
  std::optional<ObjectsForm> objects;
  // Its batch size.
  int64_t samples = 1;
  // What the decoders of its streamed images have claimed.
  std::shared_ptr<void> decoder_memory;
  // It then stays out of the queue, and its tiles go through it.
  bool runs_on_tiles = false;
  // It was in a batch that failed, and is tried by itself.
  bool must_run_alone = false;
  bool is_accepted = false;
  bool has_looked_up_a_plan = false;
  std::optional<SubnetRun> subnet;

  // Throws if it has failed, expired or lost its client.
  void check_wanted() const;
  bool is_wanted() const;
};

// The second stage: turns a request's files into the model's inputs.
//
// It decodes the images that came whole, reads only the header of one that is streamed, and fits
// them to a size that the model runs. Tensors need none of that, and stay on the caller's thread.
// Each decoder claims its memory between the file's header and its pixels.
class Preparation {
 public:
  Preparation(const Resources& resources, Admission& admission, int64_t max_image_pixels)
      : resources_(resources), admission_(admission), max_image_pixels_(max_image_pixels) {}

  // Calls `next` with the result, on any thread, unless the request fails.
  void start(AdmittedRequest request, std::move_only_function<void(PreparedRequest)> next);

 private:
  PreparedRequest prepare(AdmittedRequest admitted);

  const Resources& resources_;
  Admission& admission_;
  const int64_t max_image_pixels_;
  DecoderMemory decoder_memory_{*resources_.buffers};
};

// The masks that the plan is to make, which the forms then expect in place of scores.
std::map<size_t, ClassMask> masks_in_graph(const Model& model, std::span<OutputForm> outputs);

// That stage's decoding, which `inspect` does too. It tells the response what it did.
std::vector<PreparedInput> decode_inputs(const Model& model, const BoundRequest& request,
                                         int64_t max_image_pixels, const SpillFolder& spill_folder,
                                         Response& response,
                                         const ReadOptions::Reserve& reserve = {});

}  // namespace convserve
