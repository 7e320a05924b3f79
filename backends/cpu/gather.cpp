#include <atomic>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"

namespace convserve::cpu {
namespace {

// The loop's first input stays at the start of the indexed axis, and its second is the indices.
template <class Element>
class GatherKernel : public Kernel {
 public:
  GatherKernel(std::string_view name, LoopNest loop, int64_t length, int64_t step)
      : name_(name), loop_(std::move(loop)), length_(length), step_(step) {}

  std::string name() const override { return "simd:" + name_; }

  void run(const KernelArguments& arguments) const override {
    auto* const output = reinterpret_cast<Element*>(arguments.output);
    const auto* const input = reinterpret_cast<const Element*>(arguments.inputs[0]);
    const auto* const indices = reinterpret_cast<const int64_t*>(arguments.inputs[1]);
    std::atomic<const int64_t*> stray = nullptr;
    loop_.for_each_run(
        arguments.team, [&](const LoopNest::Offsets& first, int64_t count, int64_t runs) {
          for (int64_t run = 0; run < runs; ++run) {
            const auto at = [&](size_t i) { return first[i] + (run * loop_.run_strides()[i]); };
            const int64_t* bad = gather_run(output + at(0), input + at(1), indices + at(2), count);
            if (bad != nullptr) stray = bad;
          }
        });
    if (stray != nullptr) normalize_index(*stray, length_);
  }

 private:
  // Returns an index that is out of range, if it meets one.
  const int64_t* gather_run(Element* output, const Element* input, const int64_t* index,
                            int64_t count) const {
    const auto [output_step, input_step, index_step, unused] = loop_.inner_strides();
    const bool is_one_block = output_step == 1 && input_step == 1 && index_step == 0;
    for (; count > 0; --count, output += output_step, input += input_step, index += index_step) {
      if (*index < -length_ || *index >= length_) return index;
      const Element* const source = input + ((*index < 0 ? *index + length_ : *index) * step_);
      if (is_one_block) {
        std::copy_n(source, count, output);
        break;
      }
      *output = *source;
    }
    return nullptr;
  }

  std::string name_;
  LoopNest loop_;
  int64_t length_;
  int64_t step_;
};

// The strides are for each of the output's axes.
KernelPointer gather(const KernelRequest& request, int64_t axis, const Strides& input,
                     const Strides& indices) {
  if (request.input(1).dtype != DType::Int64) return nullptr;
  const auto make = [&]<class Element>(Element /*zero*/) -> KernelPointer {
    return std::make_unique<GatherKernel<Element>>(
        name_of(request.op), LoopNest(request.output, {input, indices}),
        request.input(0).whole[axis], request.input(0).strides[axis]);
  };
  switch (size_of(request.output.dtype)) {
    case 1: return make(uint8_t{});
    case 2: return make(uint16_t{});
    case 4: return make(uint32_t{});
    default: return make(uint64_t{});
  }
}

}  // namespace

KernelPointer compile(const Gather& op, const KernelRequest& request, Context& /*context*/) {
  const Strides& given = request.input(1).strides;
  Strides input = request.input(0).strides;
  input.insert(input.erase(input.begin() + op.axis), given.size(), 0);
  Strides indices(input.size());
  std::ranges::copy(given, indices.begin() + op.axis);
  return gather(request, op.axis, input, indices);
}

KernelPointer compile(const GatherElements& op, const KernelRequest& request,
                      Context& /*context*/) {
  Strides input = request.input(0).strides;
  input[op.axis] = 0;
  return gather(request, op.axis, input, request.input(1).strides);
}

}  // namespace convserve::cpu
