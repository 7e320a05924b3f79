#pragma once

#include <functional>
#include <optional>

#include "engine/output_sink.h"
#include "imaging/provenance.h"
#include "repository/model_interface.h"

namespace convserve {

// How one of the graph's outputs goes to the client: as it is, or as classes, a mask or a file.
class OutputForm {
 public:
  using OpenSink = std::function<std::unique_ptr<OutputSink>(const OutputHeader&)>;

  // For each image of the batch; empty if there are none.
  using Sources = std::span<const Provenance>;

  // Refuses a request that no result could satisfy. `served` must outlive it.
  OutputForm(const ModelInterface& served, OutputRequest request, bool has_images);

  // Among the model's outputs.
  size_t index() const { return index_; }
  const std::string& name() const { return request_.name; }
  bool encodes() const { return encoding_.has_value(); }
  bool holds_crs() const {
    return encoding_ && (encoding_ == Encoding::Tiff || is_zarr(*encoding_));
  }
  bool may_hold_alpha() const { return takes_levels() && encoding_ != Encoding::Jpeg; }
  bool goes_to_image_size() const { return config_.to_image_size; }
  // Whether it matters where the result lies on the image.
  bool needs_place() const { return encodes() || goes_to_image_size(); }
  // Whether what the client gets may be much smaller than the result.
  bool shrinks() const { return encoding_ || is_mask(); }

  // For a result that is not the model's own, and to which its config does not apply.
  void leave_unchanged() { config_ = {}; }

  // Once the images are known, and before any of the calls below. The folder must outlive it.
  void fit_to(Sources sources, bool is_series, const SpillFolder& spill_folder);
  // For an encoded result. Otherwise there is a file for each sample.
  bool makes_one_file(const TensorType& result) const { return is_series_ || result.shape[0] == 1; }

  // Where the graph can make the mask, says how. The result is then that mask, not the scores.
  std::optional<ClassMask> leave_argmax_to_graph();

  // Refuses a result that cannot take this form, before any of it is computed.
  void check(const TensorType& result, bool is_streamed) const;

  // About the most that send() holds beside the result. If it is collected, that includes what is
  // sent, unless that is a file, whose size is not known ahead.
  int64_t working_bytes(const TensorType& result, bool is_piped, bool is_collected) const;

  // The layout in which send() reads a piped result from start to end. `written` is the plan's.
  AxisOrder order_for(const TensorType& result, const AxisOrder& written) const;
  // Opens one sink, and writes the result to it in this form. A piped result is taken a few rows at
  // a time where the form allows that, and this waits for the rows that are not yet computed.
  void send(const StoredTensor& made, Sources sources, const OpenSink& open) const;

 private:
  const ServedTensor& output() const { return served_.outputs[index_]; }
  bool has_batch_axis() const { return served_.max_batch_size > 0 || is_series_; }
  bool takes_argmax() const;
  std::optional<double> threshold() const;
  bool is_mask() const { return takes_argmax() || threshold(); }
  bool takes_levels() const { return encoding_ && is_picture(*encoding_) && !is_mask(); }
  // Whether an element of what is sent depends on all of a pixel's channels.
  bool mixes_channels() const;
  // Of a result of `rank` axes, and of what transform() makes of it when that is read as an image.
  ChannelAxis channels(size_t rank) const;
  ChannelAxis channels_in_file(size_t rank) const;
  // The axis on which a result is cut into blocks; none if it is taken whole.
  std::optional<size_t> row_axis(size_t rank) const;

  // Whether such a result is yet to be brought to its images' sizes, and its type at one of them.
  bool must_resize(const TensorType& result) const;
  TensorType resized(const TensorType& result, ImageSize size) const;
  ChannelAxis channels_to_resize(size_t rank) const;
  void check_at_final_size(const TensorType& result, bool is_streamed) const;
  int64_t working_bytes_at_final_size(const TensorType& result, bool is_piped,
                                      bool is_collected) const;

  // The activation and the mask, for any part of a result of `rank` axes that has all its channels.
  Tensor transform(const Tensor& part, size_t rank) const;
  TensorType transformed(const TensorType& result) const;
  PictureLevels levels_for(const TensorType& result, const Provenance& source) const;
  ImageFormat image_format(const TensorType& result, const Provenance& source = {}) const;

  // Those samples make one file.
  void encode(const StoredTensor& batch, Interval samples, Sources sources,
              const FileWriter& write) const;
  void send_file(const StoredTensor& result, Sources sources, const OpenSink& open) const;
  void send_elements(const StoredTensor& result, const OpenSink& open) const;
  void send_rows(const StoredTensor& result, const OpenSink& open) const;
  WireTensor make_whole(const Tensor& result, Sources sources) const;

  const ModelInterface& served_;
  OutputRequest request_;
  size_t index_;
  std::optional<Encoding> encoding_;
  Postprocess config_;
  std::optional<ClassMask> graph_mask_;
  // For to_image_size: each image's size, and whether any result lies otherwise than its image.
  std::vector<ImageSize> image_sizes_;
  bool is_displaced_ = false;
  // The batch is the planes or times of one file, and so is the result's.
  bool is_series_ = false;
  const SpillFolder* spill_folder_ = nullptr;
};

}  // namespace convserve
