#include <algorithm>

#include "engine/classification.h"
#include "engine/output_form.h"
#include "imaging/image_sized.h"

// How a result is read, given its form and written to its sink, in pieces or whole.

namespace convserve {
namespace {

// Reads one sample from the top down, and lets its pipe drop what has been read.
class RowBlocks {
 public:
  RowBlocks(const StoredTensor& sample, std::optional<size_t> axis)
      : sample_(sample), axis_(axis), whole_(whole_box(sample.type().shape)) {}

  bool has_more() const { return next_row_ < height(); }

  Tensor next() {
    const int64_t rows = std::max<int64_t>(kChunkBytes / (sample_.type().bytes() / height()), 1);
    const Interval block{next_row_, std::min(next_row_ + rows, height())};
    Box box = whole_;
    if (axis_) box[*axis_] = block;
    Tensor result = sample_.read(box);
    sample_.discard(box);
    next_row_ = block.end;
    return result;
  }

 private:
  int64_t height() const { return axis_ ? whole_[*axis_].end : 1; }

  StoredTensor sample_;
  std::optional<size_t> axis_;
  Box whole_;
  int64_t next_row_ = 0;
};

AxisOrder rows_first(size_t rank, std::optional<size_t> row_axis) {
  return with_first(with_first(row_major_order(rank), row_axis), 0);
}

}  // namespace

void OutputForm::encode(const StoredTensor& batch, Interval samples, Sources sources,
                        const FileWriter& write) const {
  const size_t rank = batch.type().shape.size();
  const bool has_source = std::ssize(sources) == batch.type().shape[0];
  const bool is_resized = must_resize(batch.type());
  Provenance source = has_source ? sources[samples.begin] : Provenance{};
  TensorType type = batch.samples(samples).type();
  if (is_resized) {
    type = resized(type, source.size);
    source.mapping = {};
  }
  if (!request_.keep_location) source.metadata = source.metadata.without_location();
  ImageFormat format = image_format(type, source);
  // The source is one image, and says nothing of a volume's other slices.
  if (format.pages > 1) source.coverage = nullptr;

  const auto blocks_of = [&](int64_t sample) -> RowBlocks {
    const StoredTensor image = batch.samples({sample, sample + 1});
    if (!is_resized) return {image, row_axis(rank)};
    const Tensor values = image.read_all();
    image.discard(whole_box(values.shape()));
    return {at_image_size(values, channels_to_resize(rank), sources.subspan(sample, 1)),
            row_axis(rank)};
  };
  RowBlocks blocks = blocks_of(samples.begin);
  std::optional<PictureLevels> levels;
  if (takes_levels()) levels = levels_for(type, source);
  const auto next_rows = [&] {
    if (!blocks.has_more()) blocks = blocks_of(++samples.begin);
    const Tensor block = transform(blocks.next(), rank);
    const Tensor pixels =
        interleave(is_mask() ? block : block.converted(DType::Float32), channels_in_file(rank));
    return levels ? levels->convert(pixels) : pixels;
  };
  encode_result(std::move(format), source, *spill_folder_, next_rows, write);
}

WireTensor OutputForm::make_whole(const Tensor& result, Sources sources) const {
  if (encoding_) {
    std::vector<std::string> files(result.shape()[0]);
    for (int64_t i = 0; i < std::ssize(files); ++i) {
      encode(StoredTensor(result), {i, i + 1}, sources,
             [&](int64_t offset, std::string_view bytes) {
               files[i].resize(std::max<size_t>(files[i].size(), offset));
               files[i].replace(offset, bytes.size(), bytes);
             });
    }
    return WireTensor::of_strings(name(), {std::ssize(files)}, files);
  }
  const size_t rank = result.shape().size();
  const Tensor sent = transform(result, rank);
  if (request_.classification) {
    return classify(output(), sent, *request_.classification, has_batch_axis());
  }
  return WireTensor::of(name(),
                        takes_argmax() ? sent : sent.reshaped(output().to_client(sent.shape())));
}

int64_t OutputForm::working_bytes(const TensorType& result, bool is_piped,
                                  bool is_collected) const {
  if (!must_resize(result)) return working_bytes_at_final_size(result, is_piped, is_collected);
  int64_t most = 0;
  for (const ImageSize size : image_sizes_) {
    TensorType type = resized(result, size);
    if (encoding_) type.shape[0] = 1;
    most = std::max(most, working_bytes_at_final_size(type, /*is_piped=*/true, is_collected));
  }
  return most + (is_piped ? result.bytes() : 0);
}

int64_t OutputForm::working_bytes_at_final_size(const TensorType& result, bool is_piped,
                                                bool is_collected) const {
  const std::optional<size_t> axis = row_axis(result.shape.size());
  const int64_t rows = axis ? result.shape[0] * result.shape[*axis] : 1;
  const int64_t row_bytes =
      mixes_channels() || encoding_ ? result.bytes() / std::max<int64_t>(rows, 1) : 0;
  // As it is read, activated, and put in order.
  const int64_t blocks = 3 * std::min(result.bytes(), std::max(kChunkBytes, row_bytes));
  if (encoding_) {
    // A TIFF's row of tiles is the most that any encoder holds, and a pyramid's levels double it.
    constexpr int64_t kRowsHeld = 512;
    const ImageFormat format = image_format(result);
    const int64_t height = format.pixels.shape[0];
    const bool is_taken_whole = is_piped && !makes_one_file(result);
    return blocks + (format.pixels.bytes() / height * std::min(height, kRowsHeld)) +
           (is_taken_whole ? result.bytes() : 0);
  }
  if (is_piped && !request_.classification)
    return blocks + (is_collected ? transformed(result).bytes() : 0);
  const bool is_activated = config_.activation != Activation::None;
  return (is_piped ? result.bytes() : 0) + (is_activated ? result.bytes() : 0) +
         (is_mask() ? transformed(result).bytes() : 0);
}

AxisOrder OutputForm::order_for(const TensorType& result, const AxisOrder& written) const {
  const size_t rank = result.shape.size();
  // Only row-major bytes stay the same under a config's reshape.
  if (output().reshape && !encoding_ && !takes_argmax()) {
    return row_major_order(rank);
  }
  return encoding_ || mixes_channels() ? rows_first(rank, row_axis(rank)) : written;
}

void OutputForm::send_elements(const StoredTensor& result, const OpenSink& open) const {
  const TensorType type = result.type();
  const AxisOrder& order = result.order();
  const Shape shape = output().to_client(type.shape);
  const DType sent_dtype = transformed(type).dtype;
  const std::unique_ptr<OutputSink> sink =
      open({name(), std::string(datatype_of(sent_dtype)), shape,
            output().reshape ? row_major_order(shape.size()) : order});
  const int64_t width = size_of(type.dtype);
  const int64_t count = element_count(type.shape);
  for (int64_t done = 0; done < count;) {
    Tensor part({type.dtype, {std::min(kChunkBytes / width, count - done)}});
    result.read_as(order, done * width, {part.data(), part.bytes().size()});
    if (Pipe* pipe = result.pipe()) pipe->discard_before((done + part.size()) * width);
    sink->write_in_chunks(done * size_of(sent_dtype), transform(part, type.shape.size()).bytes());
    done += part.size();
  }
}

void OutputForm::send_rows(const StoredTensor& result, const OpenSink& open) const {
  const size_t rank = result.type().shape.size();
  const TensorType sent = transformed(result.type());
  const AxisOrder order =
      rows_first(sent.shape.size(), takes_argmax() ? std::nullopt : row_axis(rank));
  const std::unique_ptr<OutputSink> sink =
      open({name(), std::string(datatype_of(sent.dtype)), sent.shape, order});
  int64_t offset = 0;
  for (int64_t sample = 0; sample < sent.shape[0]; ++sample) {
    for (RowBlocks blocks(result.samples({sample, sample + 1}), row_axis(rank));
         blocks.has_more();) {
      const Tensor block = transform(blocks.next(), rank);
      std::string bytes(block.bytes().size(), '\0');
      StoredTensor(block).read_as(order, 0, std::as_writable_bytes(std::span(bytes)));
      sink->write_in_chunks(offset, bytes);
      offset += std::ssize(bytes);
    }
  }
}

void OutputForm::send_file(const StoredTensor& result, Sources sources,
                           const OpenSink& open) const {
  const bool is_resized = must_resize(result.type());
  const ImageFormat format =
      image_format(is_resized ? resized(result.type(), image_sizes_[0]) : result.type());
  OutputHeader header{.name = name(),
                      .datatype = std::string(kBytesDatatype),
                      .shape = {1},
                      .is_file = true,
                      .pixel_bytes = format.bytes(),
                      .is_mask = is_mask()};
  if (!is_resized && !sources.empty()) header.mapping = sources[0].mapping;
  if (format.classes == std::ssize(output().labels)) header.labels = output().labels;
  const std::unique_ptr<OutputSink> sink = open(header);
  encode(result, {0, result.type().shape[0]}, sources,
         std::bind_front(&OutputSink::write_in_chunks, sink.get()));
}

void OutputForm::send(const StoredTensor& made, Sources sources, const OpenSink& open) const {
  const bool is_resized = !encoding_ && must_resize(made.type());
  const StoredTensor result =
      is_resized ? at_image_size(made.read_all(), channels_to_resize(made.order().size()), sources)
                 : made;
  const TensorType type = result.type();
  const bool goes_in_pieces =
      is_resized || (result.pipe() != nullptr && !encoding_ && !request_.classification);
  const bool is_reshaped = output().reshape && !takes_argmax();
  if (encoding_ && makes_one_file(type)) {
    send_file(result, sources, open);
  } else if (goes_in_pieces && !mixes_channels()) {
    send_elements(result, open);
  } else if (goes_in_pieces && row_axis(type.shape.size()) && !is_reshaped && type.bytes() > 0) {
    send_rows(result, open);
  } else {
    const WireTensor whole = make_whole(result.read_all(), sources);
    open({whole.name, whole.datatype, whole.shape, row_major_order(whole.shape.size())})
        ->write_whole(whole);
  }
}

}  // namespace convserve
