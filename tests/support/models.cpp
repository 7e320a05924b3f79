#include "tests/support/models.h"

#include <onnx/defs/parser.h>

#include <fstream>
#include <numeric>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "backends/reference/reference.h"
#include "graph/rewrites/tail.h"
#include "model_loader/model_loader.h"
#include "runtime/run.h"
#include "runtime/selftest.h"
#include "tests/support/host_gpu.h"

namespace convserve::test {
namespace {

int onnx_type(DType dtype) {
  using Proto = onnx::TensorProto;
  constexpr std::array kTypes = {Proto::FLOAT, Proto::FLOAT16, Proto::DOUBLE,
                                 Proto::INT64, Proto::INT32,   Proto::INT8,
                                 Proto::UINT8, Proto::UINT16,  Proto::BOOL};
  return kTypes[std::to_underlying(dtype)];
}

std::vector<BoundInput> bound_for(const Graph& graph, const NamedTensors& inputs) {
  const std::vector<bool> decides_shape = shape_deciding_inputs(graph);
  std::vector<BoundInput> bound;
  for (const auto& [name, tensor] : inputs) {
    bound.push_back(
        {tensor.type(), decides_shape[bound.size()] ? std::optional(tensor) : std::nullopt});
  }
  return bound;
}

onnx::TypeProto::Tensor& declare(onnx::ValueInfoProto& value, const std::string& name,
                                 DType dtype) {
  value.set_name(name);
  value.mutable_type()->mutable_tensor_type()->set_elem_type(onnx_type(dtype));
  return *value.mutable_type()->mutable_tensor_type();
}

}  // namespace

Tensor floats(const Shape& shape, const std::vector<double>& values) {
  return Tensor::from_reals({DType::Float32, shape}, values);
}

Tensor counting(const Shape& shape, double first) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return floats(shape, values);
}

Tensor filled(const Shape& shape, double value) {
  return floats(shape, std::vector(element_count(shape), value));
}

Tensor noise(const Shape& shape) {
  static unsigned seed = 0;
  return random_tensor({DType::Float32, shape}, ++seed);
}

Tensor integers(const std::vector<int64_t>& values) {
  return typed(DType::Int64, {std::ssize(values)}, values);
}

Tensor typed(DType dtype, const Shape& shape, const std::vector<int64_t>& values) {
  return Tensor::from_integers({dtype, shape}, values);
}

std::string ModelText::serialize(bool fixes_sizes) const {
  onnx::ModelProto model;
  model.set_ir_version(9);
  model.add_opset_import()->set_version(opset);
  onnx::GraphProto& graph = *model.mutable_graph();
  const std::string body = "{" + nodes + "}";
  const onnx::Common::Status status = onnx::OnnxParser::Parse(*graph.mutable_node(), body.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());

  for (const auto& [name, tensor] : inputs) {
    onnx::TensorShapeProto& shape =
        *declare(*graph.add_input(), name, tensor.dtype()).mutable_shape();
    for (const int64_t size : tensor.shape()) {
      fixes_sizes ? shape.add_dim()->set_dim_value(size) : shape.add_dim()->set_dim_param("");
    }
  }
  for (const auto& [name, dtype] : outputs) declare(*graph.add_output(), name, dtype);
  for (const auto& [name, tensor] : weights) {
    onnx::TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    proto.set_data_type(onnx_type(tensor.dtype()));
    proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
    proto.set_raw_data(tensor.bytes());
  }
  return model.SerializeAsString();
}

Graph ModelText::import() const { return import_model(serialize(), {}); }

Graph ModelText::optimized() const {
  Graph graph = import();
  optimize(graph, reference::evaluate);
  return graph;
}

std::vector<Tensor> ModelText::input_values() const {
  std::vector<Tensor> values;
  values.reserve(inputs.size());
  for (const auto& [name, tensor] : inputs) values.push_back(tensor);
  return values;
}

std::vector<BoundInput> ModelText::bound_inputs() const { return bound_for(import(), inputs); }

Plan ModelText::plan(Device& device) const {
  return make_plan(optimized(), bound_inputs(), {&device});
}

std::vector<Tensor> ModelText::run(Device& device) const {
  Graph graph = optimized();
  const std::optional<Graph> tail = cut_tail(graph);
  const std::vector<Tensor> results = run_to_end(
      std::make_shared<const Plan>(make_plan(graph, bound_for(graph, inputs), {&device})),
      input_values());
  return tail ? reference::interpret(*tail, results) : results;
}

std::vector<Tensor> ModelText::judge() const {
  return reference::interpret(import(), input_values());
}

const std::vector<std::string>& back_ends() {
  static const std::vector<std::string> names = {"cpu",        "onednn", "reference", "hosted",
                                                 "hostedNhwc", "gpu",    "gpuNhwc"};
  return names;
}

std::unique_ptr<Device> make_device(const std::string& back_end, int64_t memory_limit) {
  constexpr cuda::Precision kFp32 = cuda::Precision::Fp32;
  if (const bool is_real = back_end.starts_with("gpu"); is_real || back_end.starts_with("hosted")) {
    cuda::Tuning tuning;
    if (back_end.ends_with("Nhwc")) tuning.layout = cuda::Layout::ChannelsLast;
    return cuda::make_device(
        back_end, is_real ? cuda::load_library().open(0, kFp32, {}) : make_host_gpu(true), kFp32,
        memory_limit, tuning);
  }
  if (back_end == "reference") return reference::make_device(memory_limit);
  return cpu::make_device("cpu", {.count = 2}, memory_limit,
                          back_end == "onednn" ? cpu::Layers::OneDnn : cpu::Layers::Fastest);
}

std::vector<std::string> computed_steps(const Plan& plan) {
  std::vector<std::string> names;
  for (const StepSummary& step : plan.steps) {
    if (step.op == "Copy") continue;
    names.push_back(step.op);
    for (const std::string& fused : step.fused) names.back() += "+" + fused;
  }
  return names;
}

testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance) {
  const bool is_exact = got.type() == want.type() && got.bytes() == want.bytes();
  if (is_exact || (is_floating(want.dtype()) && relative_error(got, want) <= tolerance)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << format_type(got.type()) << testing::PrintToString(got.reals()) << "\nis not "
         << format_type(want.type()) << testing::PrintToString(want.reals());
}

testing::AssertionResult is_close_everywhere(const Tensor& got, const Tensor& want) {
  if (got.type() != want.type()) return is_close(got, want);
  const std::vector<double> actual = got.reals();
  const std::vector<double> expected = want.reals();
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]) / std::max(std::abs(expected[i]), 1.0);
    const bool are_nan = std::isnan(actual[i]) && std::isnan(expected[i]);
    if (are_nan || actual[i] == expected[i] || error <= 1e-4) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails_with(const std::function<void()>& work,
                                    const std::vector<std::string>& phrases) {
  try {
    work();
  } catch (const Error& error) {
    for (const std::string& phrase : phrases) {
      if (!std::string_view(error.what()).contains(phrase)) {
        return testing::AssertionFailure()
               << '"' << error.what() << "\" does not say \"" << phrase << '"';
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it did not fail";
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "convserve-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make a folder");
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name,
                                             std::string_view bytes) const {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace convserve::test
