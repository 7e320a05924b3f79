#include "backends/cpu/kernels.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/vectorized.h"

// Operators that normalise each run of neighbouring elements.

namespace convserve::cpu {
namespace {

// oneDNN's would turn a NaN into a number.
class SoftmaxKernel : public Kernel {
 public:
  SoftmaxKernel(const Softmax& op, int64_t rows, int64_t length)
      : op_(op), rows_(rows), length_(length) {}

  std::string name() const override { return "simd:" + std::string(name_of(op_)); }

  void run(const KernelArguments& arguments) const override {
    arguments.team.for_ranges(rows_, 4 * length_, [&](int64_t begin, int64_t end) {
      best_microkernels().softmax(floats(arguments.inputs[0]) + (begin * length_),
                                  floats(arguments.output) + (begin * length_), end - begin,
                                  length_, op_.logarithm);
    });
  }

 private:
  Softmax op_;
  int64_t rows_;
  int64_t length_;
};

}  // namespace

KernelPointer compile(const LayerNorm& op, const KernelRequest& request, Context& context) {
  const View& input = request.input(0);
  if (request.output.region != input.region) return nullptr;
  const Shape normalized(input.whole.begin() + op.axis, input.whole.end());
  const int64_t length = element_count(normalized);
  const Descriptor rows = describe_row_major({element_count(input.shape()) / length, length});

  std::vector<Primitive::Binding> bindings = {{DNNL_ARG_SRC, rows, 0}};
  auto flags = dnnl::normalization_flags::none;
  for (size_t i = 1; i < 3 && request.has(i); ++i) {
    if (request.input(i).whole != normalized) return nullptr;
    flags |= i == 1 ? dnnl::normalization_flags::use_scale : dnnl::normalization_flags::use_shift;
    bindings.push_back({i == 1 ? DNNL_ARG_SCALE : DNNL_ARG_SHIFT, describe_row_major({length}), i});
  }
  const dnnl::layer_normalization_forward::primitive_desc description(
      context.engine, dnnl::prop_kind::forward_inference, rows, rows, op.epsilon, flags,
      base_attributes());
  return std::make_unique<Primitive>(context, description, bindings);
}

KernelPointer compile(const Softmax& op, const KernelRequest& request, Context& /*context*/) {
  const View& input = request.input(0);
  if (request.output.region != input.region) return nullptr;
  const int64_t length = input.whole[op.axis];
  return std::make_unique<SoftmaxKernel>(op, element_count(input.shape()) / length, length);
}

}  // namespace convserve::cpu
