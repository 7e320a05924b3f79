#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/stored_tensor.h"
#include "engine/request.h"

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

  // None for BYTES.
  std::optional<TensorType> type() const;
};

// Takes one output, in pieces. It may wait, so no compute thread ever calls it.
class OutputSink {
 public:
  virtual ~OutputSink() = default;
  virtual void write(int64_t offset, std::string_view bytes) = 0;
};

// The client of a request whose outputs leave as they are made.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // These two must not wait. `response` has no outputs, and the orders are those in which the
  // request's inputs are to be written to their streams.
  virtual void accept(const Response& response, const std::vector<AxisOrder>& input_orders) = 0;
  virtual void report(double progress) = 0;

  // Each output has its own thread.
  virtual std::unique_ptr<OutputSink> open_output(size_t index, const OutputHeader& header) = 0;
};

// Puts an output together in memory.
class OutputCollector : public OutputSink {
 public:
  // `result` is kept up to date, and must outlive it.
  OutputCollector(OutputHeader header, WireTensor& result);

  void write(int64_t offset, std::string_view bytes) override;

 private:
  OutputHeader header_;
  WireTensor& result_;
  std::optional<StoredTensor> tensor_;
  std::shared_ptr<std::string> bytes_ = std::make_shared<std::string>();
};

// Throws ResourceExhausted for a reply that one gRPC message cannot hold.
void require_one_message(int64_t bytes);

}  // namespace convserve
