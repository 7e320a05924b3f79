#include "backends/cpu/layer.h"

#include <algorithm>
#include <array>

#include "backends/reference/reference.h"

namespace convserve::cpu {
namespace {

constexpr size_t kWeightsInput = 1;
constexpr size_t kBiasInput = 2;

struct Fusion {
  dnnl::post_ops post_ops;
  std::vector<Primitive::Binding> operands;
  size_t steps = 0;
};

Descriptor describe_operand(const Layer& layer, size_t channel_axis, const View& operand) {
  const Shape output = layer.destination.get_dims();
  const int64_t count = element_count(operand.shape());
  if (count == element_count(output)) return layer.destination;
  Shape shape(output.size(), 1);
  shape[channel_axis] = count;
  return describe_row_major(shape);
}

// The leading steps of the epilogue that oneDNN has post-ops for.
Fusion fuse(const Layer& layer, const KernelRequest& request) {
  Fusion fusion;
  for (const EpilogueStep& step : *epilogue_of(request.op)) {
    if (const auto* unary = std::get_if<Unary>(&step)) {
      const std::optional<Eltwise> eltwise = as_eltwise(*unary);
      if (!eltwise) break;
      fusion.post_ops.append_eltwise(eltwise->algorithm, eltwise->alpha, eltwise->beta);
    } else {
      const Binary::Kind kind = std::get<Binary>(step).kind;
      if (kind == Binary::Kind::PRelu || !layer.channel_axis) break;
      const size_t input = kFirstEpilogueInput + fusion.operands.size();
      const Descriptor operand = describe_operand(layer, *layer.channel_axis, request.input(input));
      fusion.operands.push_back(
          {DNNL_ARG_ATTR_MULTIPLE_POST_OP(fusion.post_ops.len()) | DNNL_ARG_SRC_1, operand, input});
      fusion.post_ops.append_binary(
          kind == Binary::Kind::Add ? dnnl::algorithm::binary_add : dnnl::algorithm::binary_mul,
          operand);
    }
    ++fusion.steps;
  }
  return fusion;
}

// oneDNN falls back to these silently, at times only because of a post-op.
bool is_slow(const dnnl::primitive_desc& description) {
  if (!description) return true;
  const std::string_view name = description.impl_info_str();
  return name.contains("ref") || (name.contains("gemm") && !name.contains("brg"));
}

std::string key_of(Descriptor from, Descriptor to) {
  std::string key;
  key.append_range(from.get_blob());
  key.append_range(to.get_blob());
  return key;
}

class LayerKernel : public Kernel {
 public:
  LayerKernel(const Layer& layer, const dnnl::primitive_desc& description, Fusion fusion,
              const KernelRequest& request, Context& context) {
    const size_t first_unfused_input = kFirstEpilogueInput + fusion.operands.size();
    std::vector<Primitive::Binding> bindings = std::move(fusion.operands);
    bindings.push_back({DNNL_ARG_SRC, description.src_desc(0), 0});
    bindings.push_back({DNNL_ARG_WEIGHTS, description.weights_desc(0), kWeightsInput});
    if (request.has(kBiasInput)) {
      bindings.push_back({DNNL_ARG_BIAS, description.weights_desc(1), kBiasInput});
    }
    primitive_ = std::make_unique<Primitive>(context, description, bindings);
    if (const Descriptor rounded = description.src_desc(0);
        rounded.get_data_type() != layer.source.get_data_type()) {
      round_ = make_reorder(context, layer.source, rounded);
      rounded_bytes_ = ceil_divide(static_cast<int64_t>(rounded.get_size()), 64) * 64;
    }
    prepare_weights(layer.weights, description.weights_desc(0), request, context);
    compile_rest(request, fusion.steps, first_unfused_input, context);
  }

  std::string name() const override {
    std::string name = (round_ ? "bf16-" : "") + primitive_->name();
    for (const InPlaceStep& later : rest_) name += "+" + later.kernel->name();
    return name;
  }

  int64_t scratch_bytes() const override {
    return repacked_bytes_ + rounded_bytes_ +
           std::max({primitive_->scratch_bytes(), repack_ ? repack_->scratch_bytes() : 0,
                     round_ ? round_->scratch_bytes() : 0});
  }

  const PackedWeights* weights() const override { return packed_.get(); }

  void run(const KernelArguments& arguments) const override {
    std::vector<const std::byte*> inputs(arguments.inputs.begin(), arguments.inputs.end());
    std::byte* const scratch = arguments.scratch + repacked_bytes_ + rounded_bytes_;
    if (round_) {
      round_->run({arguments.inputs, arguments.scratch + repacked_bytes_, scratch, arguments.team});
      inputs[0] = arguments.scratch + repacked_bytes_;
    }
    if (packed_) inputs[kWeightsInput] = packed_->buffer.get();
    if (repack_) {
      repack_->run(
          {arguments.inputs.subspan(kWeightsInput), arguments.scratch, scratch, arguments.team});
      inputs[kWeightsInput] = arguments.scratch;
    }
    primitive_->run({inputs, arguments.output, scratch, arguments.team});
    for (const InPlaceStep& later : rest_) {
      const std::array<const std::byte*, 2> operands = {arguments.output, inputs[later.operand]};
      later.kernel->run({operands, arguments.output, nullptr, arguments.team});
    }
  }

 private:
  struct InPlaceStep {
    KernelPointer kernel;
    size_t operand = 0;
  };

  void prepare_weights(const Descriptor& from, const Descriptor& to, const KernelRequest& request,
                       Context& context) {
    if (from == to) return;
    const auto bytes = static_cast<int64_t>(to.get_size());
    const Tensor* constant = request.inputs[kWeightsInput].constant;
    if (constant == nullptr) {
      repack_ = make_reorder(context, from, to);
      repacked_bytes_ = ceil_divide(bytes, 64) * 64;
      return;
    }
    packed_ = context.weights.get(*constant, key_of(from, to), bytes, [&](std::byte* packed) {
      const std::unique_ptr<Primitive> reorder = make_reorder(context, from, to);
      Tensor scratch({DType::UInt8, {reorder->scratch_bytes()}});
      reorder->run({std::array{constant->data()}, packed, scratch.data(), Team(context.threads)});
    });
  }

  void compile_rest(const KernelRequest& request, size_t first_step, size_t next_input,
                    Context& context) {
    const Epilogue& epilogue = *epilogue_of(request.op);
    for (size_t i = first_step; i < epilogue.size(); ++i) {
      std::visit(
          [&]<class Step>(const Step& step) {
            const Op op = step;
            KernelRequest in_place{op, {{.view = request.output}}, request.output};
            InPlaceStep later;
            if constexpr (std::is_same_v<Step, Binary>) {
              later.operand = next_input++;
              in_place.inputs.push_back(request.inputs[later.operand]);
            }
            later.kernel = compile(step, in_place, context);
            rest_.push_back(std::move(later));
          },
          epilogue[i]);
    }
  }

  std::unique_ptr<Primitive> primitive_;
  std::shared_ptr<const PackedWeights> packed_;
  // For weights that arrive with each request, which are packed into scratch memory.
  std::unique_ptr<Primitive> repack_;
  int64_t repacked_bytes_ = 0;
  // For a layer in bfloat16, whose input is rounded into scratch memory.
  std::unique_ptr<Primitive> round_;
  int64_t rounded_bytes_ = 0;
  std::vector<InPlaceStep> rest_;
};

KernelPointer compile_in(dnnl::memory::data_type type, const Layer& layer,
                         const KernelRequest& request, Context& context) {
  const Descriptor source = with_type(layer.source, type);
  const Descriptor any_weights(layer.weights.get_dims(), type, dnnl::memory::format_tag::any);
  Fusion fusion = fuse(layer, request);
  dnnl::primitive_attr attributes = base_attributes();
  attributes.set_post_ops(fusion.post_ops);
  dnnl::primitive_desc description = layer.choose(source, any_weights, attributes);
  if (fusion.steps > 0 && is_slow(description)) {
    fusion = {};
    description = layer.choose(source, any_weights, base_attributes());
  }
  if (!description) return nullptr;
  return std::make_unique<LayerKernel>(layer, description, std::move(fusion), request, context);
}

}  // namespace

// A layer that oneDNN has no fast bfloat16 kernel for stays in float32, as its name shows.
KernelPointer compile_layer(const Layer& layer, const KernelRequest& request, Context& context) {
  using Type = dnnl::memory::data_type;
  KernelPointer rounded =
      context.rounds_to_bfloat16 ? compile_in(Type::bf16, layer, request, context) : nullptr;
  if (rounded && !rounded->name().contains("ref")) return rounded;
  return compile_in(Type::f32, layer, request, context);
}

}  // namespace convserve::cpu
