#include "engine/output_sink.h"

#include <climits>
#include <cstring>

#include "base/text.h"

namespace convserve {

std::optional<TensorType> OutputHeader::type() const {
  return parse_datatype(datatype).transform([&](DType dtype) { return TensorType{dtype, shape}; });
}

void OutputSink::write_in_chunks(int64_t offset, std::string_view bytes) {
  for (int64_t start = 0; start < std::ssize(bytes); start += kChunkBytes)
    write(offset + start, bytes.substr(start, kChunkBytes));
}

OutputCollector::OutputCollector(OutputHeader header, WireTensor& result, Claim* memory)
    : header_(std::move(header)), result_(result), memory_(memory) {
  result_ = {.name = header_.name, .datatype = header_.datatype, .shape = header_.shape};
}

void OutputCollector::write(int64_t offset, std::string_view bytes) {
  if (const std::optional<TensorType> type = header_.type(); type && !tensor_) {
    require_one_message(type->bytes());
    const Tensor tensor(*type);
    tensor_.emplace(tensor);
    result_ = WireTensor::of(header_.name, tensor);
  }
  if (tensor_) {
    tensor_->write_as(header_.order, offset, std::as_bytes(std::span(bytes)));
    return;
  }
  // A file becomes the one element of a BYTES tensor, after its length.
  const size_t prefix = header_.is_file ? sizeof(uint32_t) : 0;
  require_one_message(checked_add(offset, std::ssize(bytes)));
  const size_t size = std::max(bytes_->size(), prefix + offset + bytes.size());
  if (const auto more = static_cast<int64_t>(size - bytes_->size()); memory_ != nullptr) {
    // The work is done by now, so only a file that could never fit is refused.
    memory_->could_grow(more) ? memory_->overdraw(Use::Results, more)
                              : memory_->grow(Use::Results, more);
  }
  bytes_->resize(size);
  bytes_->replace(prefix + offset, bytes.size(), bytes);
  const auto length = static_cast<uint32_t>(bytes_->size() - prefix);
  std::memcpy(bytes_->data(), &length, prefix);
  result_.bytes = *bytes_;
  result_.owner = bytes_;
}

// Protocol Buffers cannot serialise more; the margin is for everything beside the tensors.
void require_one_message(int64_t bytes) {
  if (bytes <= INT_MAX - (int64_t{1} << 20)) return;
  fail(
      Code::ResourceExhausted,
      "the reply would be {}, but one message holds 2 GiB; use `convserve infer` or the LargeImage "
      "service, or ask for a mask or an encoded image",
      format_bytes(bytes));
}

}  // namespace convserve
