#pragma once

#include <memory>
#include <vector>

#include "engine/output_sink.h"

namespace convserve {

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

}  // namespace convserve
