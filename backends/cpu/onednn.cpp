#include "backends/cpu/onednn.h"

namespace convserve::cpu {

Descriptor describe(const Shape& shape, const Strides& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

Descriptor describe_row_major(const Shape& shape) {
  return describe(shape, dense_strides(shape, row_major_order(shape.size())));
}

dnnl::primitive_attr base_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

std::optional<Eltwise> as_eltwise(const Unary& op) {
  using enum Unary::Kind;
  using enum dnnl::algorithm;
  switch (op.kind) {
    case LeakyRelu:
      return op.alpha != 0 ? std::optional(Eltwise{eltwise_relu, op.alpha}) : std::nullopt;
    case HardSwish: return Eltwise{eltwise_hardswish, 1.0F / 6, 0.5F};
    case Gelu: return Eltwise{eltwise_gelu_erf};
    case GeluTanh: return Eltwise{eltwise_gelu_tanh};
    case Silu: return Eltwise{eltwise_swish, 1};
    case Mish: return Eltwise{eltwise_mish};
    case Sqrt: return Eltwise{eltwise_sqrt};
    case Log: return Eltwise{eltwise_log};
    case Neg: return Eltwise{eltwise_linear, -1};
    case Abs: return Eltwise{eltwise_abs};
    case Round: return Eltwise{eltwise_round};
    default: return std::nullopt;
  }
}

Primitive::Primitive(Context& context, const dnnl::primitive_desc_base& description,
                     const std::vector<Binding>& inputs)
    : context_(context),
      primitive_(description.get()),
      name_(description.impl_info_str()),
      scratch_bytes_(static_cast<int64_t>(description.scratchpad_desc().get_size())) {
  const auto add = [&](int argument, const Descriptor& descriptor) {
    memories_.emplace_back(descriptor, context.engine, nullptr);
    arguments_.push_back({argument, memories_.back().get()});
  };
  for (const Binding& input : inputs) {
    add(input.argument, input.descriptor);
    sources_.push_back(input.input);
  }
  add(DNNL_ARG_DST, description.dst_desc(0));
  if (scratch_bytes_ > 0) add(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc());
}

void Primitive::run(const KernelArguments& arguments) {
  for (size_t i = 0; i < sources_.size(); ++i) {
    memories_[i].set_data_handle(const_cast<std::byte*>(arguments.inputs[sources_[i]]));
  }
  memories_[sources_.size()].set_data_handle(arguments.output);
  if (scratch_bytes_ > 0) memories_.back().set_data_handle(arguments.scratch);
  // The C call takes the arguments as they are; the C++ one would copy them each time.
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive_.get(), context_.stream.get(),
                             static_cast<int>(arguments_.size()), arguments_.data()),
      "a oneDNN primitive failed");
}

std::unique_ptr<Primitive> make_reorder(Context& context, const Descriptor& from,
                                        const Descriptor& to) {
  const dnnl::reorder::primitive_desc description(context.engine, from, context.engine, to,
                                                  base_attributes());
  return std::make_unique<Primitive>(context, description,
                                     std::vector<Primitive::Binding>{{DNNL_ARG_SRC, from, 0}});
}

}  // namespace convserve::cpu
