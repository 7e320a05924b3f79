#include "backends/cuda/nvidia/cudnn_conv.h"

#include <cudnn_frontend.h>

#include "base/error.h"

namespace convserve::cuda {
namespace {

namespace fe = cudnn_frontend;
using TensorPointer = std::shared_ptr<fe::graph::Tensor_attributes>;

// The tensors' ids.
enum Id : uint8_t { kInput = 1, kWeights, kResidual, kBias, kOutput };

constexpr int64_t kBufferAlignment = 16;

void require(fe::error_t status, std::string_view what) {
  if (status.is_bad()) fail(Code::Internal, "cuDNN could not {}: {}", what, status.get_message());
}

fe::DataType_t data_type_of(DType element) {
  if (element == DType::Float16) return fe::DataType_t::HALF;
  return element == DType::BFloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT;
}

template <class Attributes>
Attributes window_of(const ConvProblem& problem) {
  Attributes attributes;
  attributes.set_padding(problem.pads)
      .set_stride(problem.strides)
      .set_dilation(problem.dilations)
      .set_convolution_mode(fe::ConvolutionMode_t::CROSS_CORRELATION);
  return attributes;
}

// The frontend passes on only those attributes that the mode has.
fe::graph::Pointwise_attributes pointwise_for(const Activation& activation) {
  using enum fe::PointwiseMode_t;
  // In the order of Activation::Kind.
  constexpr std::array kModes = {RELU_FWD, SIGMOID_FWD,          TANH_FWD,  ELU_FWD,
                                 GELU_FWD, GELU_APPROX_TANH_FWD, SWISH_FWD, SOFTPLUS_FWD};
  fe::graph::Pointwise_attributes attributes;
  attributes.set_mode(kModes[std::to_underlying(activation.kind)])
      .set_relu_lower_clip_slope(activation.alpha)
      .set_elu_alpha(activation.alpha);
  if (activation.ceiling) attributes.set_relu_upper_clip(*activation.ceiling);
  return attributes;
}

std::unique_ptr<fe::graph::Graph> build_graph(const ConvProblem& problem) {
  auto graph = std::make_unique<fe::graph::Graph>();
  graph->set_io_data_type(data_type_of(problem.element))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto describe = [&](fe::graph::Tensor_attributes& tensor, const Shape& shape) {
    tensor.set_dim(shape).set_stride(dense_strides(shape, order_of(problem.layout, shape.size())));
  };
  const auto given = [&](Id id, const Shape& shape, int64_t alignment) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor.set_uid(id).set_alignment(alignment), shape);
    return graph->tensor(tensor);
  };
  const TensorPointer input = given(kInput, problem.input, problem.input_alignment);
  const TensorPointer weights = given(kWeights, problem.weights, kBufferAlignment);
  TensorPointer result =
      problem.is_transposed
          ? graph->conv_dgrad(input, weights, window_of<fe::graph::Conv_dgrad_attributes>(problem))
          : graph->conv_fprop(input, weights, window_of<fe::graph::Conv_fprop_attributes>(problem));
  describe(*result, problem.output);

  const auto add = [&](const TensorPointer& operand) {
    result = graph->pointwise(result, operand,
                              fe::graph::Pointwise_attributes().set_mode(fe::PointwiseMode_t::ADD));
    describe(*result, problem.output);
  };
  if (problem.has_residual) add(given(kResidual, problem.output, problem.output_alignment));
  if (problem.has_bias) {
    Shape per_channel(problem.output.size(), 1);
    per_channel[1] = problem.output[1];
    add(given(kBias, per_channel, kBufferAlignment));
  }
  if (problem.activation) {
    result = graph->pointwise(result, pointwise_for(*problem.activation));
    describe(*result, problem.output);
  }
  result->set_output(true).set_uid(kOutput).set_alignment(problem.output_alignment);
  require(graph->validate(), "validate a convolution");
  return graph;
}

// Tensor cores mean TF32 for float32 data. Results must also repeat, and keep their sums' digits.
// Winograd and FFT would spread a NaN or a huge value to pixels that do not read it.
std::vector<fe::NumericalNote_t> unwanted_engines(Precision precision) {
  using enum fe::NumericalNote_t;
  std::vector notes = {NONDETERMINISTIC, REDUCED_PRECISION_REDUCTION, DOWN_CONVERT_INPUTS, WINOGRAD,
                       FFT};
  if (precision == Precision::Fp32) notes.push_back(TENSOR_CORE);
  return notes;
}

class CudnnPlan : public ConvPlan {
 public:
  CudnnPlan(cudnnHandle_t handle, std::unique_ptr<fe::graph::Graph> graph)
      : handle_(handle), graph_(std::move(graph)) {
    require(graph_->get_plan_name(name_), "name an engine");
    require(graph_->get_workspace_size(workspace_bytes_), "size a workspace");
  }

  std::string name() const override { return "cudnn:" + name_; }
  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const ConvArguments& arguments) override {
    std::unordered_map<int64_t, void*> addresses = {{kOutput, arguments.output}};
    for (const auto& [id, address] :
         {std::pair{kInput, arguments.input}, std::pair{kWeights, arguments.weights},
          std::pair{kResidual, arguments.residual}, std::pair{kBias, arguments.bias}}) {
      if (address != nullptr) addresses[id] = const_cast<std::byte*>(address);
    }
    require(graph_->execute(handle_, addresses, arguments.workspace), "run a convolution");
  }

 private:
  cudnnHandle_t handle_;
  std::unique_ptr<fe::graph::Graph> graph_;
  std::string name_;
  int64_t workspace_bytes_ = 0;
};

// For the handle's GPU, or else the absent one. A fused form's last resorts are slower than the
// best plain engine and an epilogue of ours, and of those that cuDNN ships only a last resort
// promises to carry a NaN through an activation.
std::unique_ptr<ConvPlan> choose_engine(cudnnHandle_t handle,
                                        const std::shared_ptr<fe::DeviceProperties>& absent,
                                        const ConvProblem& problem, Precision precision,
                                        int64_t most_workspace) {
  const bool must_compile = problem.activation.has_value();
  if (must_compile && !problem.may_compile) return nullptr;
  std::unique_ptr<fe::graph::Graph> graph = build_graph(problem);
  graph->set_device_properties(absent);
  // A pattern that it does not support may be refused this early.
  if (graph->build_operation_graph(handle).is_bad()) return nullptr;
  std::vector modes = {problem.heuristic == Heuristic::A ? fe::HeurMode_t::A : fe::HeurMode_t::B};
  if (!problem.is_fused()) modes.push_back(fe::HeurMode_t::FALLBACK);
  if (graph->create_execution_plans(modes).is_bad()) return nullptr;
  const std::vector compiled = {fe::BehaviorNote_t::RUNTIME_COMPILATION};
  if (must_compile) {
    graph->select_behavior_notes(compiled).select_numeric_notes(
        {fe::NumericalNote_t::STRICT_NAN_PROP});
  }
  if (problem.is_fused() && !problem.may_compile) graph->deselect_behavior_notes(compiled);
  graph->deselect_numeric_notes(unwanted_engines(precision))
      .deselect_workspace_greater_than(most_workspace);
  if (graph->check_support().is_bad() || graph->build_plans().is_bad()) return nullptr;
  return std::make_unique<CudnnPlan>(handle, std::move(graph));
}

}  // namespace

void check(cudnnStatus_t status, std::string_view what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail(Code::Internal, "cuDNN could not {}: {}", what, cudnnGetErrorString(status));
}

// With no handle, cuDNN still checks every size.
void check_geometry(const ConvProblem& problem) {
  require(build_graph(problem)->build_operation_graph(nullptr), "describe a convolution");
}

std::unique_ptr<ConvPlan> plan_convolution(cudnnHandle_t handle, const ConvProblem& problem,
                                           Precision precision, int64_t most_workspace) {
  return choose_engine(handle, nullptr, problem, precision, most_workspace);
}

std::unique_ptr<ConvPlan> plan_for_absent_gpu(std::string description, const ConvProblem& problem,
                                              Precision precision, int64_t most_workspace) {
  description.insert(1, text(R"("cudnnVersion":{},)", cudnnGetVersion()));
  const auto absent = std::make_shared<fe::DeviceProperties>();
  require(absent->deserialize({description.c_str(), description.c_str() + description.size() + 1}),
          "read a GPU's description");
  return choose_engine(nullptr, absent, problem, precision, most_workspace);
}

}  // namespace convserve::cuda
