#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/reference/reference.h"
#include "cli/units.h"
#include "graph/error.h"
#include "graph/text.h"

namespace convserve {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// In the order of DType.
constexpr std::array<std::string_view, 9> kTypeCodes = {"f4", "f2", "f8", "i8", "i4",
                                                        "i1", "u1", "u2", "b1"};

// The text between `open` and `close` that follows a key, in a header without spaces.
std::string field(const std::string& header, const std::string& key, const std::string& open,
                  char close) {
  const std::string lead = "'" + key + "':" + open;
  const size_t start = header.find(lead);
  const size_t end = start == std::string::npos ? start : header.find(close, start + lead.size());
  if (end == std::string::npos) reject("the .npy header has no plain {}", key);
  return header.substr(start + lead.size(), end - start - lead.size());
}

DType parse_type_code(const std::string& description) {
  for (size_t i = 0; i < kTypeCodes.size(); ++i) {
    if (description.size() == 3 && description.ends_with(kTypeCodes[i]))
      return static_cast<DType>(i);
  }
  reject("the .npy element type {} is not supported", in_quotes(description));
}

Shape parse_sizes(std::string sizes) {
  if (sizes.ends_with(',')) sizes.pop_back();
  const std::optional<Shape> shape = sizes.empty() ? Shape{} : parse_shape(sizes);
  if (!shape || shape->size() > kMaxRank)
    reject("the .npy shape {} cannot be read", in_quotes(sizes));
  return *shape;
}

Tensor from_fortran_order(const Tensor& tensor) {
  const Tensor stored = tensor.reshaped({tensor.shape().rbegin(), tensor.shape().rend()});
  Transpose reverse;
  for (int64_t axis = std::ssize(tensor.shape()); axis-- > 0;) reverse.permutation.push_back(axis);
  return reference::evaluate(reverse, {&stored}, tensor.type());
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(kMagic); }

Tensor parse_npy(std::string_view file) {
  constexpr size_t kLengthAt = 8;
  if (!is_npy(file) || file.size() < kLengthAt + 4) reject("the .npy file is cut short");
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[kLengthAt], length_bytes);
  file.remove_prefix(kLengthAt + length_bytes);
  if (file.size() < length) reject("the .npy file is cut short");
  std::string header(file.substr(0, length));
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');

  const std::string description = field(header, "descr", "'", '\'');
  const TensorType type{parse_type_code(description),
                        parse_sizes(field(header, "shape", "(", ')'))};
  std::string bytes(file.substr(length));
  require_byte_count(type, bytes.size());
  for (auto element = bytes.begin(); description[0] == '>' && element != bytes.end();
       element += size_of(type.dtype)) {
    std::reverse(element, element + size_of(type.dtype));
  }
  const Tensor tensor = Tensor::from_bytes(type, std::move(bytes));
  return header.contains("'fortran_order':True") ? from_fortran_order(tensor) : tensor;
}

std::string npy_header(const TensorType& type) {
  std::string sizes;
  for (const int64_t size : type.shape) sizes += text("{},", size);
  std::string header = text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}",
                            kTypeCodes[std::to_underlying(type.dtype)], sizes);
  // The data must start on a multiple of 64 bytes, after ten of preamble and a newline.
  header.append(63 - ((10 + header.size()) % 64), ' ');
  header += '\n';
  const std::string preamble = {1, 0, static_cast<char>(header.size() % 256),
                                static_cast<char>(header.size() / 256)};
  return std::string(kMagic) + preamble + header;
}

}  // namespace convserve
