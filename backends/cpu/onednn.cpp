#include "backends/cpu/onednn.h"

#include <oneapi/dnnl/dnnl_threadpool.hpp>

namespace convserve::cpu {
namespace {

// It outlives the threads' streams.
const dnnl::engine& the_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

// Runs the parts of a primitive's work on a team. Each thread that runs primitives has one.
class TeamAsThreadPool : public dnnl::threadpool_interop::threadpool_iface {
 public:
  const dnnl::stream& stream_for(Team team, int parts) {
    team_ = team;
    parts_ = parts;
    return stream_;
  }

  int get_num_threads() const override { return parts_; }
  bool get_in_parallel() const override { return is_in_parallel_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& function) override {
    is_in_parallel_ = true;
    team_.share_out(count, [&](Team::Cursor& cursor) {
      while (const std::optional<int64_t> part = cursor.next())
        function(static_cast<int>(*part), count);
    });
    is_in_parallel_ = false;
  }

 private:
  Team team_;
  int parts_ = 1;
  bool is_in_parallel_ = false;
  dnnl::stream stream_ = dnnl::threadpool_interop::make_stream(the_engine(), this);
};

}  // namespace

Context::Context(WeightStore& store, int widest_executor)
    : engine(the_engine()), weights(store), threads(widest_executor) {}

Descriptor describe(const Shape& shape, const Strides& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

Descriptor describe_row_major(const Shape& shape) {
  return describe(shape, dense_strides(shape, row_major_order(shape.size())));
}

Descriptor with_type(const Descriptor& plain, dnnl::memory::data_type type) {
  return {plain.get_dims(), type, plain.get_strides()};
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
      scratch_bytes_(static_cast<int64_t>(description.scratchpad_desc().get_size())),
      inputs_(inputs),
      output_(description.dst_desc(0)),
      scratch_(description.scratchpad_desc()) {}

void Primitive::run(const KernelArguments& arguments) const {
  std::unordered_map<int, dnnl::memory> memories;
  const auto add = [&](int argument, const Descriptor& descriptor, const std::byte* data) {
    memories.try_emplace(argument, descriptor, context_.engine, const_cast<std::byte*>(data));
  };
  for (const Binding& input : inputs_)
    add(input.argument, input.descriptor, arguments.inputs[input.input]);
  add(DNNL_ARG_DST, output_, arguments.output);
  if (scratch_bytes_ > 0) add(DNNL_ARG_SCRATCHPAD, scratch_, arguments.scratch);
  thread_local TeamAsThreadPool pool;
  primitive_.execute(pool.stream_for(arguments.team, context_.threads), memories);
}

std::unique_ptr<Primitive> make_reorder(Context& context, const Descriptor& from,
                                        const Descriptor& to) {
  const dnnl::reorder::primitive_desc description(context.engine, from, context.engine, to,
                                                  base_attributes());
  return std::make_unique<Primitive>(context, description,
                                     std::vector<Primitive::Binding>{{DNNL_ARG_SRC, from, 0}});
}

}  // namespace convserve::cpu
