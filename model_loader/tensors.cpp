#include "model_loader/tensors.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/files.h"

namespace convserve {
namespace {

using Proto = onnx::TensorProto;

using TypeName = std::pair<int32_t, DType>;
constexpr std::array<TypeName, 9> kTypes = {{{Proto::FLOAT, DType::Float32},
                                             {Proto::FLOAT16, DType::Float16},
                                             {Proto::DOUBLE, DType::Float64},
                                             {Proto::INT64, DType::Int64},
                                             {Proto::INT32, DType::Int32},
                                             {Proto::INT8, DType::Int8},
                                             {Proto::UINT8, DType::UInt8},
                                             {Proto::UINT16, DType::UInt16},
                                             {Proto::BOOL, DType::Bool}}};

int64_t parse_size(const std::string& digits) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc{} || *end != '\0' || value < 0) {
    reject("{} is not an offset or a length", in_quotes(digits));
  }
  return value;
}

// Read, not mapped: a file that is overwritten in place would change a serving model's answers.
std::string external_bytes(const Proto& proto, const TensorType& type, const ModelFolder& folder) {
  std::string location;
  int64_t offset = 0;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry.value());
    if (entry.key() == "length") require_byte_count(type, parse_size(entry.value()));
  }
  return read_file_part(folder.find(location), offset, type.bytes());
}

Tensor stored_tensor(Proto& proto, const ModelFolder& folder) {
  const TensorType type{import_dtype(proto.data_type()),
                        {proto.dims().begin(), proto.dims().end()}};
  if (type.shape.size() > kMaxRank) reject("it has more than {} axes", kMaxRank);
  if (proto.data_location() == Proto::EXTERNAL) {
    return Tensor::from_bytes(type, external_bytes(proto, type, folder));
  }
  if (proto.has_raw_data()) return Tensor::from_bytes(type, std::move(*proto.mutable_raw_data()));

  const auto integers = [](const auto& field) {
    return std::vector<int64_t>(field.begin(), field.end());
  };
  const auto reals = [](const auto& field) {
    return std::vector<double>(field.begin(), field.end());
  };
  switch (type.dtype) {
    case DType::Float32: return Tensor::from_reals(type, reals(proto.float_data()));
    case DType::Float64: return Tensor::from_reals(type, reals(proto.double_data()));
    case DType::Int64: return Tensor::from_integers(type, integers(proto.int64_data()));
    case DType::Float16: {
      const Tensor bits =
          Tensor::from_integers({DType::UInt16, type.shape}, integers(proto.int32_data()));
      return Tensor::from_bytes(type, std::string(bits.bytes()));
    }
    default: return Tensor::from_integers(type, integers(proto.int32_data()));
  }
}

}  // namespace

DType import_dtype(int64_t onnx_type) {
  const auto* found = std::ranges::find(kTypes, onnx_type, &TypeName::first);
  if (found != kTypes.end()) return found->second;
  const std::string name(Proto::DataType_Name(static_cast<int>(onnx_type)));
  fail(Code::Unimplemented, "the element type {} is not supported",
       name.empty() ? std::to_string(onnx_type) : name);
}

int32_t export_dtype(DType dtype) {
  return std::ranges::find(kTypes, dtype, &TypeName::second)->first;
}

Tensor import_tensor(Proto& proto, const ModelFolder& folder) {
  const Tensor tensor = stored_tensor(proto, folder);
  return tensor.dtype() == DType::Float16 ? tensor.converted(DType::Float32) : tensor;
}

Port import_port(const onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) fail(Code::Unimplemented, "only tensors are supported");
  if (as_utf8(proto.name()) != proto.name()) reject("the name is not UTF-8");
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  Port port{.name = proto.name(), .dtype = import_dtype(type.elem_type())};
  if (port.dtype == DType::Float64) {
    fail(Code::Unimplemented, "the element type DOUBLE is not supported; export as float32");
  }
  port.shape = import_shape(proto);
  return port;
}

std::optional<Shape> import_shape(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  if (!type.has_shape()) return std::nullopt;
  Shape shape;
  for (const onnx::TensorShapeProto::Dimension& axis : type.shape().dim()) {
    shape.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : kDynamic);
  }
  if (shape.size() > kMaxRank) reject("it has more than {} axes", kMaxRank);
  return shape;
}

}  // namespace convserve
