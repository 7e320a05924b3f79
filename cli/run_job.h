#pragma once

#include "cli/endpoint.h"
#include "cli/job_report.h"
#include "cli/job_results.h"

namespace convserve {

struct JobOutcome {
  JobReport report;
  // For a person: the classes or objects of each output that has no file, by its name.
  std::vector<std::pair<std::string, std::string>> tables;
  bool has_written_a_mask = false;
};

// Sends one job, and writes its files. If it throws, it has written none.
JobOutcome run_job(Endpoint& endpoint, const FileJob& job, const InferOptions& options,
                   const JobResults::Listener& listener);

}  // namespace convserve
