#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/device.h"

namespace convserve {

struct SelftestResult {
  std::string name;
  // The relative L2 difference from the reference.
  double error = 0;
  // Empty if the case passed.
  std::string failure;
};

// Runs small graphs that cover each family of kernels, and compares them with the reference.
// `report` is given each result as soon as it is known.
std::vector<SelftestResult> selftest(Device& device,
                                     const std::function<void(const SelftestResult&)>& report = {});

// Seeded values in [-1, 1] for a floating-point type, and zeros for any other.
Tensor random_tensor(const TensorType& type, unsigned seed);

// Infinite if the types differ.
double relative_error(const Tensor& got, const Tensor& want);

}  // namespace convserve
