#pragma once

#include <memory>
#include <string>

#include "engine/request.h"
#include "io/byte_buffer.h"

// NumPy's .npy format.
namespace convserve {

bool is_npy(ByteBuffer& file);

// Takes either byte order, and Fortran order too. All but a small tensor stays in the file.
WireTensor open_npy(std::string name, const std::shared_ptr<ByteBuffer>& file);

// What goes before the tensor's bytes.
std::string npy_header(const TensorType& type);

}  // namespace convserve
