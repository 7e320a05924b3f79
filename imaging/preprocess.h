#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/rewrites/image_steps.h"
#include "imaging/framing.h"
#include "imaging/image_reader.h"
#include "imaging/provenance.h"
#include "io/stored_tensor.h"

namespace convserve {

struct ReadOptions {
  // Claims the memory for decoding one image, until the result goes, and for good that of a tensor
  // that is about to be made.
  using Reserve = std::function<std::shared_ptr<void>(int64_t working_bytes, int64_t tensor_bytes)>;

  PixelLimit limit;
  // Of a pyramid, whose largest is 0.
  int64_t level = 0;
  // What some result will show of the file.
  bool keeps_holes = false;
  bool keeps_opacity = false;
  bool keeps_crs = false;
  // Leaves the samples as they are, for the graph to normalise, where normalization_for() allows.
  bool keeps_samples = false;
  SpillFolder spill_folder;
  // May be empty.
  Reserve reserve;
};

// Takes one image file to a model's input, a few rows at a time: it picks the channels, resizes,
// crops and, unless that is left to the graph, normalises as the config says. It can be written
// once, by one thread.
class ImageRows {
 public:
  // Reads only the header. `config` must outlive it.
  ImageRows(std::shared_ptr<ByteBuffer> file, const ImageInput& input, const Preprocess& config,
            const ReadOptions& options);

  // For an image that is not resized or cropped, before it is written: keeps only these rows and
  // columns.
  void restrict_to(const Box& crop);

  // Once it is resized and cropped.
  ImageSize size() const { return framing_.canvas; }
  // How many samples the file makes: each plane of a stack, or for a volume each time.
  int64_t samples() const;
  int64_t planes() const { return reader_.planes(); }
  // For so many files like this one.
  TensorType type(int64_t files) const;
  // The layout in which it is written from start to end.
  AxisOrder order() const;
  // One for each sample. Only the first has the metadata.
  std::vector<Provenance> provenance() const;
  // What is done to it, for a person to read.
  std::string description() const;

  // About the most that write_to() holds, beside its target.
  int64_t working_bytes() const;

  // `target` has this file's samples, row-major in memory or else in order().
  void write_to(const StoredTensor& target);

 private:
  bool keeps_samples() const;
  int64_t rows_per_block() const;
  void track_coverage(const Box& crop);
  Raster read(int64_t rows);
  void write_planes(const StoredTensor& target);
  // One plane, into a batch of one.
  void write_blocks(const StoredTensor& target, int64_t depth);
  // Makes `held_` start with these rows of the file, which are not above the last ones asked for.
  void hold(Interval rows);

  ImageReader reader_;
  // The format of its rows, without any.
  Raster file_format_;
  ImageInput input_;
  const Preprocess& config_;
  ReadOptions options_;
  std::shared_ptr<Coverage> coverage_;
  Raster held_;
  Interval held_rows_;
  Framing framing_;
};

struct PreparedImages {
  Tensor tensor;
  // One for each sample.
  std::vector<Provenance> sources;
  // What was done to the first image, for a person to read.
  std::string description;
};

// Decodes files into one batch. The limit bounds each file, and the batch after resizing.
PreparedImages prepare_images(const std::vector<std::string_view>& files, const ImageInput& input,
                              const Preprocess& config, const ReadOptions& options);

// A model that takes integers wants the pixels' own levels, not 0 and 1.
ValueRange value_range_for(const ImageInput& input, const Preprocess& config);

// What a graph must do to samples of that type, whose white is its largest value. None if the
// model does not take float32, or the letterbox's padding is no sample.
std::optional<Normalization> normalization_for(DType samples, const ImageInput& input,
                                               const Preprocess& config);

// Refuses a config that no image could get through, or whose mean no pixels could have.
void check_preprocess(const Preprocess& config, const ImageInput& input);

}  // namespace convserve
