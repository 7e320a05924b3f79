#pragma once

#include <string>
#include <string_view>

#include "graph/tensor.h"

// NumPy's .npy format.

namespace convserve {

bool is_npy(std::string_view file);
// Takes either byte order, and Fortran order too.
Tensor parse_npy(std::string_view file);
// What goes before the tensor's bytes.
std::string npy_header(const TensorType& type);

}  // namespace convserve
