#pragma once

#include "repository/model.h"

namespace convserve {

// What `inspect` prints.
struct PlanReport {
  // Of a request made from files.
  struct Job {
    std::string preprocessing;
    // With the inputs and outputs that are spooled.
    int64_t disk_bytes = 0;
    double seconds = 0;
  };

  const Model& model;
  const Plan& plan;
  // Empty without --profile.
  std::vector<double> seconds;
  double run_seconds = 0;
  std::optional<Job> job;

  std::string format(bool is_json) const;
};

}  // namespace convserve
