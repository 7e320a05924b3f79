#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request.h"
#include "io/byte_budget.h"
#include "io/stored_tensor.h"

namespace convserve {

// The most that one piece of a tensor or a file holds.
constexpr int64_t kChunkBytes = 1 << 20;

struct OutputHeader {
  std::string name;
  std::string datatype;
  Shape shape;
  // The layout in which a tensor's bytes come.
  AxisOrder order;
  // The bytes are those of one encoded image.
  bool is_file = false;
  // For a file: its pixels before compression.
  int64_t pixel_bytes = 0;
  // For a file: its pixels are class numbers.
  bool is_mask = false;
  // For a mask's file: from its pixels to the image's, and a label for each class if it has them.
  ImageMapping mapping;
  std::vector<std::string> labels;

  // None for BYTES.
  std::optional<TensorType> type() const;
};

// Takes one output, after its header. Every output leaves the engine through one of these, whether
// it goes to a client as it is made or into the reply. A client's may wait, so no compute thread
// ever calls that.
class OutputSink {
 public:
  virtual ~OutputSink() = default;

  // At most kChunkBytes.
  virtual void write(int64_t offset, std::string_view bytes) = 0;
  // In place of any write(), for an output that is complete, so that a sink can keep it uncopied.
  virtual void write_whole(const WireTensor& output) { write_in_chunks(0, output.bytes); }

  void write_in_chunks(int64_t offset, std::string_view bytes);
};

// Puts an output together in memory.
class OutputCollector : public OutputSink {
 public:
  // `result` is kept up to date. A file grows `memory`, if there is one. Both must outlive it.
  OutputCollector(OutputHeader header, WireTensor& result, Claim* memory = nullptr);

  void write(int64_t offset, std::string_view bytes) override;
  void write_whole(const WireTensor& output) override { result_ = output; }

 private:
  OutputHeader header_;
  WireTensor& result_;
  Claim* memory_;
  std::optional<StoredTensor> tensor_;
  std::shared_ptr<std::string> bytes_ = std::make_shared<std::string>();
};

// Throws ResourceExhausted for a reply that one gRPC message cannot hold.
void require_one_message(int64_t bytes);

}  // namespace convserve
