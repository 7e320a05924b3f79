#include "backends/cpu/kernels.h"
#include "backends/cpu/onednn.h"

// Operators that normalise each run of neighbouring elements.

namespace convserve::cpu {
namespace {

Descriptor describe_rows(const View& view, int64_t length) {
  return describe_row_major({element_count(view.shape()) / length, length});
}

}  // namespace

KernelPointer compile(const LayerNorm& op, const KernelRequest& request, Context& context) {
  const View& input = request.input(0);
  if (request.output.region != input.region) return nullptr;
  const Shape normalized(input.whole.begin() + op.axis, input.whole.end());
  const int64_t length = element_count(normalized);
  const Descriptor rows = describe_rows(input, length);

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

KernelPointer compile(const Softmax& op, const KernelRequest& request, Context& context) {
  const View& input = request.input(0);
  if (request.output.region != input.region) return nullptr;
  const Descriptor rows = describe_rows(input, input.whole[op.axis]);
  const dnnl::softmax_forward::primitive_desc description(
      context.engine, dnnl::prop_kind::forward_inference,
      op.logarithm ? dnnl::algorithm::softmax_log : dnnl::algorithm::softmax_accurate, rows, rows,
      1, base_attributes());
  return std::make_unique<Primitive>(context, description,
                                     std::vector<Primitive::Binding>{{DNNL_ARG_SRC, rows, 0}});
}

}  // namespace convserve::cpu
