#pragma once

#include <deque>
#include <optional>

#include "cli/jobs.h"
#include "cli/progress_bar.h"
#include "cli/result_file.h"
#include "engine/transfer.h"

namespace convserve {

// Writes a job's outputs to their files as they come, and keeps those that are to be printed.
class JobResults : public Transfer {
 public:
  // Refuses a file that cannot be written.
  explicit JobResults(const FileJob& job);

  void accept(const Response& response, const std::vector<AxisOrder>& input_orders) override;
  void report(double progress) override;
  std::unique_ptr<OutputSink> open_output(size_t index, const OutputHeader& header) override;

  void commit();
  // For an output without a file.
  const WireTensor& classes(size_t index) const { return results_[index].classes; }
  bool has_mask_file() const;
  // Erases the progress bar, and drops whatever was not committed.
  void close();

 private:
  struct Result {
    std::optional<ResultFile> file;
    bool is_mask_file = false;
    WireTensor classes;
  };

  std::string input_name_;
  std::deque<Result> results_;
  std::optional<ProgressBar> bar_;
};

}  // namespace convserve
