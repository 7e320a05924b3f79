#include "python/conversions.h"

#include "base/text.h"
#include "engine/input_file.h"
#include "io/byte_buffer.h"

namespace convserve {
namespace {

nb::dlpack::dtype numpy_type_of(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const bool is_unsigned = dtype == DType::UInt8 || dtype == DType::UInt16;
  auto code = is_floating(dtype) ? Float : Int;
  if (is_unsigned || dtype == DType::Bool) code = is_unsigned ? UInt : Bool;
  return {std::to_underlying(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

WireTensor input_of(const nb::dict& input) {
  auto name = nb::cast<std::string>(input["name"]);
  const nb::object source = input["source"];
  if (nb::isinstance<nb::str>(source))
    return open_input(name, nb::cast<std::filesystem::path>(source));
  if (!nb::isinstance<nb::bytes>(source))
    return wire_tensor_of(name, nb::cast<Array>(source, /*convert=*/false));
  const auto file = nb::borrow<nb::bytes>(source);
  return {.name = name,
          .datatype = std::string(kBytesDatatype),
          .shape = {1},
          .stream = bytes_of(std::string_view(file.c_str(), file.size()))};
}

OutputRequest output_of(const nb::dict& output) {
  OutputRequest request;
  const auto take = [&]<class T>(const char* key, T& field) {
    if (output.contains(key) && !nb::try_cast(output[key], field))
      reject("{} has the wrong type", key);
  };
  take("name", request.name);
  take("classification", request.classification);
  take("argmax", request.argmax);
  take("threshold", request.threshold);
  take("encoding", request.encoding);
  take("quality", request.quality);
  take("bit_depth", request.bit_depth);
  take("pyramid", request.pyramid);
  take("palette", request.palette);
  take("keep_location", request.keep_location);
  return request;
}

Block block_of(const nb::dict& block) {
  Block made{.output = nb::cast<size_t>(block["output"]),
             .is_partial = nb::cast<bool>(block["is_partial"]),
             .part = box_of(nb::cast<Part>(block["part"]))};
  // Copied, since a plan keeps them.
  for (const Array& array : nb::cast<std::vector<Array>>(block["statistics"])) {
    const Tensor shared = tensor_of(array);
    made.statistics.push_back(Tensor::from_bytes(shared.type(), std::string(shared.bytes())));
  }
  return made;
}

}  // namespace

Box box_of(const Part& part) {
  return {{part[0].first, part[0].second}, {part[1].first, part[1].second}};
}

Tensor tensor_of(const Array& array) {
  using enum DType;
  for (const DType dtype : {Float32, Float16, Float64, Int64, Int32, Int8, UInt8, UInt16, Bool}) {
    if (numpy_type_of(dtype) != array.dtype()) continue;
    return {
        {dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())}, nullptr, array.data()};
  }
  reject(
      "an array's elements must be float16, float32, float64, int8, int32, int64, uint8, uint16 or "
      "bool");
}

WireTensor wire_tensor_of(std::string name, const Array& array) {
  const Tensor tensor = with_context("input " + in_quotes(name), [&] { return tensor_of(array); });
  return WireTensor::of(std::move(name), tensor);
}

nb::object array_of(const Tensor& tensor) {
  auto* const held = new Tensor(tensor);
  const nb::capsule owner(held, [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(held->data(), shape.size(), shape.data(), owner, nullptr,
                                numpy_type_of(tensor.dtype()))
      .cast();
}

Request request_of(const nb::dict& start) {
  Request request{.level = nb::cast<int64_t>(start["level"])};
  if (const auto region = nb::cast<std::string>(start["region"]); !region.empty())
    request.region = Region::parse(region);
  for (const nb::handle input : start["inputs"])
    request.inputs.push_back(input_of(nb::cast<nb::dict>(input)));
  for (const nb::handle output : start["outputs"]) {
    const OutputRequest wanted = output_of(nb::cast<nb::dict>(output));
    (wanted.name.empty() ? request.every_output : request.outputs.emplace_back()) = wanted;
  }
  if (start.contains("block")) {
    request.block = block_of(nb::cast<nb::dict>(start["block"]));
    request.chunk_side = nb::cast<int64_t>(start["block"]["chunk_side"]);
  }
  return request;
}

}  // namespace convserve
