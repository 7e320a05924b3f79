#include "engine/request.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <ranges>

#include "base/text.h"

namespace convserve {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are sent as they lie in memory");

using Length = uint32_t;

}  // namespace

Region Region::parse(std::string_view written) {
  Index numbers;
  for (const auto part : std::views::split(written, ',')) {
    std::string digits(part.begin(), part.end());
    digits.erase(0, digits.find_first_not_of(' '));
    int64_t& number = numbers.emplace_back(-1);
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
    if (end != digits.data() + digits.size()) number = -1;
  }
  if (numbers.size() != 4 || std::ranges::min(numbers) < 0 || numbers[2] == 0 || numbers[3] == 0) {
    reject("the region must be X,Y,W,H in whole pixels, not {}", in_quotes(written));
  }
  return {numbers[0], numbers[1], numbers[2], numbers[3]};
}

WireTensor WireTensor::of(std::string name, const Tensor& tensor) {
  return {std::move(name), std::string(datatype_of(tensor.dtype())), tensor.shape(), tensor.bytes(),
          std::make_shared<const Tensor>(tensor)};
}

WireTensor WireTensor::of_strings(std::string name, Shape shape,
                                  const std::vector<std::string>& strings) {
  const auto bytes = std::make_shared<std::string>();
  for (const std::string& element : strings) {
    if (!std::in_range<Length>(element.size())) {
      fail(Code::ResourceExhausted, "{} is too long for one element",
           format_bytes(std::ssize(element)));
    }
    bytes->append_range(
        std::bit_cast<std::array<char, sizeof(Length)>>(static_cast<Length>(element.size())));
    bytes->append(element);
  }
  return {std::move(name), std::string(kBytesDatatype), std::move(shape), *bytes, bytes};
}

Tensor WireTensor::tensor() const {
  const std::optional<DType> dtype = parse_datatype(datatype);
  if (!dtype) reject("the datatype {} is not supported", in_quotes(datatype));
  const TensorType type{*dtype, shape};
  require_byte_count(type, bytes.size());
  return {type, owner, bytes.data()};
}

std::vector<std::string_view> WireTensor::strings() const {
  const int64_t count = element_count(shape);
  std::vector<std::string_view> elements;
  std::string_view rest = bytes;
  while (std::ssize(elements) < count) {
    Length length = 0;
    if (rest.size() >= sizeof length) std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() < sizeof length + length) {
      reject("element {} of {} is cut short; each needs its 4-byte length before it",
             elements.size(), count);
    }
    elements.push_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  if (!rest.empty()) reject("{} bytes follow the last of its {} elements", rest.size(), count);
  return elements;
}

std::string Response::preprocessing() const {
  const auto steps = parameters.find("preprocessing");
  return steps == parameters.end() ? "no preprocessing" : std::get<std::string>(steps->second);
}

void Response::add_mapping(const ImageMapping& mapping, size_t image) {
  if (mapping == ImageMapping{}) return;
  const std::string suffix = image == 0 ? "" : text(".{}", image);
  parameters["scale_x" + suffix] = mapping.scale_x;
  parameters["scale_y" + suffix] = mapping.scale_y;
  parameters["offset_x" + suffix] = mapping.offset_x;
  parameters["offset_y" + suffix] = mapping.offset_y;
}

}  // namespace convserve
