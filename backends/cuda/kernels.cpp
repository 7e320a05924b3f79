#include "backends/cuda/kernels.h"

namespace convserve::cuda {
namespace {

class FunctionKernel : public Kernel {
 public:
  FunctionKernel(std::string name, const KernelRequest& request,
                 std::function<void(const Call&)> run, int64_t scratch_bytes,
                 std::shared_ptr<const PackedWeights> weights)
      : name_(std::move(name)),
        inputs_(request.inputs),
        output_(request.output),
        run_(std::move(run)),
        scratch_bytes_(scratch_bytes),
        weights_(std::move(weights)) {}

  std::string name() const override { return name_; }
  int64_t scratch_bytes() const override { return scratch_bytes_; }
  const PackedWeights* weights() const override { return weights_.get(); }
  bool reads(size_t input) const override { return input != 1 || !weights_; }
  void run(const KernelArguments& arguments) const override { run_({inputs_, output_, arguments}); }

 private:
  std::string name_;
  std::vector<Operand> inputs_;
  View output_;
  std::function<void(const Call&)> run_;
  int64_t scratch_bytes_;
  std::shared_ptr<const PackedWeights> weights_;
};

}  // namespace

Located Call::per_channel(size_t i) const {
  Located values = input(i);
  const size_t rank = output_.rank() - 1;
  values.view.whole.resize(rank, 1);
  values.view.region.resize(rank, {0, 1});
  values.view.strides.resize(rank, 0);
  return values;
}

std::byte* Call::scratch(int64_t offset) const {
  const uintptr_t gap = -reinterpret_cast<uintptr_t>(arguments_.scratch) % Scratch::kAlignment;
  return arguments_.scratch + gap + offset;
}

KernelPointer make_kernel(std::string name, const KernelRequest& request,
                          std::function<void(const Call&)> run, const Scratch& scratch,
                          std::shared_ptr<const PackedWeights> weights) {
  return std::make_unique<FunctionKernel>(std::move(name), request, std::move(run), scratch.bytes(),
                                          std::move(weights));
}

void append_epilogue(MapChain& chain, const Epilogue& epilogue, const Call& call) {
  size_t input = kFirstEpilogueInput;
  for (const EpilogueStep& step : epilogue) {
    const auto* binary = std::get_if<Binary>(&step);
    binary != nullptr ? chain.then(binary->kind, call.input(input++))
                      : chain.then(std::get<Unary>(step));
  }
}

}  // namespace convserve::cuda
