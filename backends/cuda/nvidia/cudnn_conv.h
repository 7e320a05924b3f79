#pragma once

#include <cudnn.h>

#include "backends/cuda/gpu.h"

namespace convserve::cuda {

void check(cudnnStatus_t status, std::string_view what);

void check_geometry(const ConvProblem& problem);

// As Gpu::plan(). The handle must outlive the plan, which runs on the handle's stream.
std::unique_ptr<ConvPlan> plan_convolution(cudnnHandle_t handle, const ConvProblem& problem,
                                           Precision precision, int64_t most_workspace);

// As Library::plan_for().
std::unique_ptr<ConvPlan> plan_for_absent_gpu(std::string description, const ConvProblem& problem,
                                              Precision precision, int64_t most_workspace);

}  // namespace convserve::cuda
