#include "repository/datatypes.h"

#include <array>
#include <utility>

namespace convserve {

namespace {

// In the order of DType.
constexpr std::array<std::string_view, 9> kDatatypes = {"FP32", "FP16",  "FP64",   "INT64", "INT32",
                                                        "INT8", "UINT8", "UINT16", "BOOL"};

}  // namespace

std::string_view datatype_of(DType dtype) { return kDatatypes[std::to_underlying(dtype)]; }

std::optional<DType> parse_datatype(std::string_view datatype) {
  for (size_t i = 0; i < kDatatypes.size(); ++i) {
    if (kDatatypes[i] == datatype) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace convserve
