#include "engine/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "engine/parse_shape.h"
#include "io/stored_tensor.h"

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

// The elements that follow the header, little-endian.
class Elements : public ByteBuffer {
 public:
  Elements(std::shared_ptr<ByteBuffer> file, int64_t start, int64_t swapped_width)
      : file_(std::move(file)), start_(start), swapped_width_(swapped_width) {}

  int64_t size() const override { return file_->size() - start_; }
  void write(int64_t /*offset*/, std::span<const std::byte> /*from*/) override {
    fail(Code::Internal, "an input was written to");
  }

  void read(int64_t offset, std::span<std::byte> to) override {
    file_->read(start_ + offset, to);
    for (auto element = to.begin(); swapped_width_ > 1 && element != to.end();
         element += swapped_width_) {
      std::reverse(element, element + swapped_width_);
    }
  }

 private:
  std::shared_ptr<ByteBuffer> file_;
  int64_t start_;
  int64_t swapped_width_;
};

std::string read_text(ByteBuffer& file, int64_t offset, int64_t length) {
  if (file.size() < offset + length) reject("the .npy file is cut short");
  std::string bytes(length, '\0');
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace

bool is_npy(ByteBuffer& file) {
  return read_text(file, 0, std::min<int64_t>(file.size(), kMagic.size())) == kMagic;
}

WireTensor open_npy(std::string name, const std::shared_ptr<ByteBuffer>& file) {
  constexpr int64_t kLengthAt = 8;
  constexpr int64_t kLongestHeader = 1 << 20;
  // Enough for any input whose values decide a shape.
  constexpr int64_t kLargestReadWhole = 1 << 16;
  const std::string preamble = read_text(*file, 0, kLengthAt + 4);
  const int64_t length_bytes = preamble[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &preamble[kLengthAt], length_bytes);
  if (length > kLongestHeader) reject("the .npy header claims {}", format_bytes(length));

  std::string header = read_text(*file, kLengthAt + length_bytes, length);
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');

  const std::string description = field(header, "descr", "'", '\'');
  const TensorType type{parse_type_code(description),
                        parse_sizes(field(header, "shape", "(", ')'))};
  const auto elements = std::make_shared<Elements>(file, kLengthAt + length_bytes + length,
                                                   description[0] == '>' ? size_of(type.dtype) : 1);
  require_byte_count(type, elements->size());
  AxisOrder order = row_major_order(type.shape.size());
  if (header.contains("'fortran_order':True")) std::ranges::reverse(order);
  if (type.bytes() <= kLargestReadWhole) {
    return WireTensor::of(std::move(name),
                          StoredTensor(type, order, elements).read(whole_box(type.shape)));
  }
  return {.name = std::move(name),
          .datatype = std::string(datatype_of(type.dtype)),
          .shape = type.shape,
          .stream = elements,
          .order = order};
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
