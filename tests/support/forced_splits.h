#pragma once

#include "tests/support/models.h"

namespace convserve::test {

// With arenas of `bytes`, or the least power of two times that in which the model fits.
std::shared_ptr<const Plan> split_plan(const ModelText& model, const std::vector<Device*>& devices,
                                       int64_t bytes, bool may_run_passes_whole = false);

// The norm catches drift, and the largest difference a seam.
testing::AssertionResult is_seamless(const Tensor& got, const Tensor& want);

}  // namespace convserve::test
