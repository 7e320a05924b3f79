#include "backends/reference/reference.h"

#include "backends/host_stream.h"
#include "backends/reference/operators.h"
#include "base/error.h"
#include "graph/interpreter.h"

namespace convserve::reference {
namespace {

class ReferenceKernel : public Kernel {
 public:
  explicit ReferenceKernel(const KernelRequest& request) : op_(request.op) {
    for (const Operand& input : request.inputs) call_.inputs.push_back({.view = input.view});
    call_.output.view = request.output;
    if (!op_.encodings) return;
    const Encodings& encodings = *op_.encodings;
    for (size_t i = 0; i < call_.inputs.size(); ++i)
      call_.inputs[i].quantization = encodings.input(i);
    if (encodings.output) call_.output.quantization = &*encodings.output;
    if (encodings.table) call_.output.table = &*encodings.table;
  }

  std::string name() const override { return "ref:double"; }

  void run(const KernelArguments& arguments) const override {
    Call call = call_;
    for (size_t i = 0; i < call.inputs.size(); ++i) call.inputs[i].data = arguments.inputs[i];
    call.output.data = arguments.output;
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { compute(op, call); }) {
            compute(op, call);
          } else {
            fail(Code::Internal, "{} is not resolved", name_of(op_));
          }
        },
        op_);
  }

 private:
  Op op_;
  Call call_;
};

class ReferenceDevice : public Device {
 public:
  explicit ReferenceDevice(int64_t memory_limit)
      : Device("reference", memory_limit, allocate_host_pages) {}

  Stream& stream() override { return stream_; }

  Arrangement arrange(const KernelRequest& request) const override {
    return {.inputs = std::vector<std::optional<AxisOrder>>(request.inputs.size()),
            .output = row_major_order(request.output.rank())};
  }

  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    return reference::compile(request);
  }

 private:
  HostStream stream_{Team()};
};

}  // namespace

std::unique_ptr<Device> make_device(int64_t memory_limit) {
  return std::make_unique<ReferenceDevice>(memory_limit);
}

std::unique_ptr<Kernel> compile(const KernelRequest& request) {
  return std::make_unique<ReferenceKernel>(request);
}

Tensor evaluate(const Op& op, const std::vector<const Tensor*>& inputs, TensorType output) {
  Tensor result(std::move(output));
  if (result.size() == 0) return result;
  KernelRequest request{.op = op, .inputs = {}, .output = View::row_major(result.type())};
  std::vector<const std::byte*> addresses;
  for (const Tensor* input : inputs) {
    request.inputs.push_back(input != nullptr ? Operand{.view = View::row_major(input->type())}
                                              : Operand{.is_present = false});
    addresses.push_back(input != nullptr ? input->data() : nullptr);
  }
  ReferenceKernel(request).run({.inputs = addresses, .output = result.data(), .scratch = nullptr});
  return result;
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  return evaluate_graph(graph, inputs, evaluate);
}

}  // namespace convserve::reference
