#pragma once

#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace convserve {

// A cursor over a plan's steps, with its own lease on an arena. Between steps it can wait, give
// way to another run of the same plan, or be dropped.
class Run {
 public:
  Run(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs);

  bool is_done() const { return next_ == plan_->steps.size(); }
  void advance();
  // Runs the remaining steps.
  std::vector<Tensor> finish();

 private:
  std::byte* resolve(const Address& address);

  std::shared_ptr<const Plan> plan_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Buffer arena_;
  std::vector<const std::byte*> operands_;
  size_t next_ = 0;
};

}  // namespace convserve
