#include "tests/support/host_gpu.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backends/host_stream.h"
#include "base/error.h"

namespace convserve::test {
namespace {

using cuda::Activation;
using cuda::ConvProblem;

double activate(const Activation& activation, double x) {
  using enum Activation::Kind;
  switch (activation.kind) {
    case Relu:
      return std::min<double>(std::max(x, activation.alpha * x),
                              activation.ceiling.value_or(INFINITY));
    case Sigmoid: return 1 / (1 + std::exp(-x));
    case Tanh: return std::tanh(x);
    case Elu: return x < 0 ? activation.alpha * std::expm1(x) : x;
    case Gelu: return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) /
             2;
    case Silu: return x / (1 + std::exp(-x));
    case Softplus: return std::log1p(std::exp(x));
  }
  std::unreachable();
}

void require_alignment(const std::byte* address, int64_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment == 0) return;
  fail(Code::Internal, "an address is not aligned to {} bytes, as was declared", alignment);
}

// With three spatial axes, of which the first may be added.
struct Sizes {
  int64_t batch;
  int64_t channels;
  std::array<int64_t, 3> sides;

  static std::array<int64_t, 3> spatial(std::span<const int64_t> values, int64_t missing) {
    return {values.size() == 3 ? values[0] : missing, values[values.size() - 2], values.back()};
  }
  explicit Sizes(const Shape& shape)
      : batch(shape[0]), channels(shape[1]), sides(spatial(std::span(shape).subspan(2), 1)) {}

  int64_t pixels() const { return sides[0] * sides[1] * sides[2]; }
  std::array<int64_t, 3> position(int64_t pixel) const {
    return {pixel / sides[2] / sides[1], pixel / sides[2] % sides[1], pixel % sides[2]};
  }
};

class HostConvolution : public cuda::ConvPlan {
 public:
  explicit HostConvolution(const ConvProblem& problem)
      : problem_(problem),
        fine_(problem.is_transposed ? problem.output : problem.input),
        coarse_(problem.is_transposed ? problem.input : problem.output),
        filter_(problem.weights),
        strides_(Sizes::spatial(problem.strides, 1)),
        dilations_(Sizes::spatial(problem.dilations, 1)),
        pads_(Sizes::spatial(problem.pads, 0)) {}

  std::string name() const override {
    return problem_.is_fused() ? "cudnn:host_fused" : "cudnn:host";
  }
  int64_t workspace_bytes() const override { return 1000; }

  void run(const cuda::ConvArguments& arguments) override {
    require_alignment(arguments.input, problem_.input_alignment);
    require_alignment(arguments.output, problem_.output_alignment);
    require_alignment(arguments.residual, problem_.output_alignment);
    for (const std::byte* address : {arguments.weights, arguments.bias})
      require_alignment(address, 16);
    std::memset(arguments.workspace, 0xff, workspace_bytes());

    std::vector<double> sums(element_count(problem_.output));
    const std::vector<float> input = values(arguments.input, problem_.input);
    const std::vector<float> weights = values(arguments.weights, problem_.weights);
    for (int64_t pixel = 0; pixel < coarse_.batch * coarse_.pixels(); ++pixel) {
      for (int64_t tap = 0; tap < filter_.pixels(); ++tap)
        add_tap(pixel, tap, input, weights, sums);
    }
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t place = place_of(i, problem_.output, std::ssize(sums));
      if (problem_.has_residual) sums[i] += elements(arguments.residual).real<double>(place);
      if (problem_.has_bias)
        sums[i] += elements(arguments.bias).real<double>(i % problem_.output[1]);
      elements(arguments.output)
          .set_real(place, problem_.activation ? activate(*problem_.activation, sums[i]) : sums[i]);
    }
  }

 private:
  cuda::Elements elements(const std::byte* data) const {
    return {const_cast<std::byte*>(data), problem_.element};
  }

  // Where a tensor of `count` elements has the one that would be at `i` with channels last.
  int64_t place_of(int64_t i, const Shape& shape, int64_t count) const {
    if (problem_.layout == cuda::Layout::ChannelsLast) return i;
    const int64_t sample = count / shape[0];
    const int64_t channels = shape[1];
    return (i / sample * sample) + (i % channels * (sample / channels)) + (i % sample / channels);
  }

  // With channels last.
  std::vector<float> values(const std::byte* data, const Shape& shape) const {
    std::vector<float> result(element_count(shape));
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] = elements(data).real<float>(place_of(i, shape, std::ssize(result)));
    }
    return result;
  }

  void add_tap(int64_t pixel, int64_t tap, const std::vector<float>& input,
               const std::vector<float>& weights, std::vector<double>& sums) const {
    int64_t under = pixel / coarse_.pixels();
    for (size_t axis = 0; axis < 3; ++axis) {
      const int64_t position = (coarse_.position(pixel % coarse_.pixels())[axis] * strides_[axis]) -
                               pads_[axis] + (filter_.position(tap)[axis] * dilations_[axis]);
      if (position < 0 || position >= fine_.sides[axis]) return;
      under = (under * fine_.sides[axis]) + position;
    }
    const int64_t filters_per_group = filter_.batch / (fine_.channels / filter_.channels);
    for (int64_t k = 0; k < filter_.batch; ++k) {
      const int64_t coarse = (pixel * coarse_.channels) + k;
      const int64_t fine = (under * fine_.channels) + (k / filters_per_group * filter_.channels);
      const float* weight = &weights[((k * filter_.pixels()) + tap) * filter_.channels];
      for (int64_t c = 0; c < filter_.channels; ++c) {
        sums[problem_.is_transposed ? fine + c : coarse] +=
            static_cast<double>(weight[c]) * input[problem_.is_transposed ? coarse : fine + c];
      }
    }
  }

  ConvProblem problem_;
  Sizes fine_;
  Sizes coarse_;
  Sizes filter_;
  std::array<int64_t, 3> strides_;
  std::array<int64_t, 3> dilations_;
  std::array<int64_t, 3> pads_;
};

class HostGpu : public cuda::Gpu {
 public:
  explicit HostGpu(bool fuses) : fuses_(fuses) {}

  Stream& stream() override { return stream_; }
  int32_t* fault() override { return &fault_; }
  void trim_memory_pool() override {}
  void stage_copies_with(int /*peer*/) override {}

  Buffer allocate(int64_t bytes) override {
    Buffer pages = allocate_host_pages(bytes);
    std::memset(pages.get(), 0xff, bytes);
    return pages;
  }

  void write(std::byte* target, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, target);
  }

  std::unique_ptr<cuda::ConvPlan> plan(const ConvProblem& problem, int64_t /*most*/) override {
    if (why_no_cudnn().empty()) cuda::load_library().check(problem);
    if (problem.is_fused() && !fuses_) return nullptr;
    if (problem.activation && !problem.may_compile) return nullptr;
    return std::make_unique<HostConvolution>(problem);
  }

  void launch(const cuda::Functor& functor) override {
    cuda::run_on_host(functor);
    cuda::check_fault(std::exchange(fault_, 0));
  }

  void multiply(const cuda::MatrixProduct& p) override {
    const auto elements = [&](const std::byte* data) {
      return cuda::Elements{const_cast<std::byte*>(data),
                            p.is_double ? DType::Float64 : DType::Float32};
    };
    int64_t next = 0;
    for_each_index(whole_box({p.batch, p.rows, p.columns}), [&](const Index& i) {
      const int64_t a = (i[0] * p.a_step) + (i[1] * p.depth);
      const int64_t b = (i[0] * p.b_step) + (p.is_b_transposed ? i[2] * p.depth : i[2]);
      double sum = 0;
      for (int64_t k = 0; k < p.depth; ++k) {
        sum += elements(p.a).real<double>(a + k) *
               elements(p.b).real<double>(b + (p.is_b_transposed ? k : k * p.columns));
      }
      elements(p.product).set_real(next++, sum);
    });
  }

 private:
  bool fuses_;
  int32_t fault_ = 0;
  HostStream stream_{{}};
};

class GpuWithOtherEngines : public cuda::Gpu {
 public:
  GpuWithOtherEngines(std::shared_ptr<cuda::Gpu> gpu, Planner planner)
      : gpu_(std::move(gpu)), planner_(std::move(planner)) {}

  Stream& stream() override { return gpu_->stream(); }
  int32_t* fault() override { return gpu_->fault(); }
  Buffer allocate(int64_t bytes) override { return gpu_->allocate(bytes); }
  void trim_memory_pool() override { gpu_->trim_memory_pool(); }
  void stage_copies_with(int peer) override { gpu_->stage_copies_with(peer); }
  void launch(const cuda::Functor& functor) override { gpu_->launch(functor); }
  void multiply(const cuda::MatrixProduct& product) override { gpu_->multiply(product); }

  void write(std::byte* target, std::span<const std::byte> bytes) override {
    gpu_->write(target, bytes);
  }

  std::unique_ptr<cuda::ConvPlan> plan(const ConvProblem& problem, int64_t most) override {
    return planner_(problem, most);
  }

 private:
  std::shared_ptr<cuda::Gpu> gpu_;
  Planner planner_;
};

template <class Work>
std::string failure_of(const Work& work) {
  try {
    work();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::shared_ptr<cuda::Gpu> make_host_gpu(bool fuses) { return std::make_shared<HostGpu>(fuses); }

std::unique_ptr<Device> on_host(cuda::Precision precision, bool fuses, const cuda::Tuning& tuning) {
  return cuda::make_device("host", make_host_gpu(fuses), precision, 1 << 30, tuning);
}

std::shared_ptr<cuda::Gpu> with_engines(std::shared_ptr<cuda::Gpu> gpu, Planner planner) {
  return std::make_shared<GpuWithOtherEngines>(std::move(gpu), std::move(planner));
}

std::shared_ptr<cuda::Gpu> without_engines(std::shared_ptr<cuda::Gpu> gpu) {
  return with_engines(std::move(gpu), [](const ConvProblem&, int64_t) { return nullptr; });
}

const std::string& why_no_cudnn() {
  static const std::string reason = failure_of(cuda::load_library);
  return reason;
}

const std::string& why_no_gpu() {
  static const std::string reason = failure_of([] {
    cuda::require_driver();
    cuda::load_library().count_gpus();
  });
  return reason;
}

}  // namespace convserve::test
