#pragma once

#include <deque>
#include <optional>

#include "cli/jobs.h"
#include "cli/result_file.h"
#include "cli/result_store.h"
#include "engine/transfer.h"

namespace convserve {

// Writes a job's outputs to their files as they come, and keeps those that are lists.
class JobResults : public Transfer {
 public:
  // Any thread may call these.
  struct Listener {
    std::function<void(const std::string& line)> say;
    std::function<void(const std::string& preprocessing)> accept;
    std::function<void(double progress)> report;
  };

  struct Result {
    JobOutput::Kind kind;
    OutputHeader header;
    std::optional<ResultFile> file;
    std::optional<ResultStore> store;
    // That file's, or a temporary one's for a mask that is only drawn.
    std::shared_ptr<ByteBuffer> bytes;
    // Classes or objects.
    WireTensor strings;
  };

  // Refuses a file that cannot be written.
  JobResults(const FileJob& job, Listener listener);

  void accept(const Response& response, const std::vector<AxisOrder>& input_orders) override;
  void report(double progress) override { listener_.report(progress); }
  std::unique_ptr<OutputSink> open_output(size_t index, const OutputHeader& header) override;

  const Result& result(size_t index) const { return results_[index]; }
  // The first that is a mask's file, or null.
  const Result* mask() const;
  // From the model's input to the image. Empty if it was neither resized nor cropped.
  const std::map<std::string, double>& mapping() const { return mapping_; }
  // The one that the model's config picks from a stack.
  std::optional<int64_t> page() const;

  void commit();
  // Drops whatever was not committed.
  void close() { results_.clear(); }

 private:
  Listener listener_;
  std::deque<Result> results_;
  std::map<std::string, double> mapping_;
};

}  // namespace convserve
