#pragma once

#include <optional>
#include <string_view>

#include "graph/dtype_enum.h"

namespace convserve {

constexpr std::string_view kBytesDatatype = "BYTES";

// KServe's names, such as "FP32".
std::string_view datatype_of(DType dtype);
std::optional<DType> parse_datatype(std::string_view datatype);

}  // namespace convserve
