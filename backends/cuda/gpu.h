#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "backends/cuda/card.h"
#include "backends/cuda/functors/functor.h"
#include "backends/cuda/pinned_pool.h"
#include "backends/memory.h"
#include "backends/stream.h"

// All that the back end asks of CUDA, cuDNN and cuBLAS. It is implemented in a library of its own,
// so that the program starts without them, and on the host by the tests.
namespace convserve::cuda {

// How images lie in memory: NHWC or NCHW.
enum class Layout : uint8_t { ChannelsLast, ChannelsFirst };

inline AxisOrder order_of(Layout layout, size_t rank) {
  return layout == Layout::ChannelsLast ? channels_last_order(rank) : row_major_order(rank);
}

// cuDNN's ways to rank engines. B takes longer, and is meant to rank better.
enum class Heuristic : uint8_t { A, B };

// Which engines may take a convolution together with its epilogue: none, those that cuDNN ships, or
// also those that it compiles for each problem.
enum class Fusion : uint8_t { Off, Ready, Compiled };

// Those of our activations that cuDNN has. Relu covers LeakyRelu, and a Clip from zero.
struct Activation {
  enum class Kind : uint8_t { Relu, Sigmoid, Tanh, Elu, Gelu, GeluTanh, Silu, Softplus };

  Kind kind = Kind::Relu;
  // Relu's slope below zero, or Elu's factor.
  float alpha = 0;
  std::optional<float> ceiling;

  auto operator<=>(const Activation&) const = default;
};

// Shapes are [N, C, ...] with two or three spatial axes, and each tensor is dense in the problem's
// layout. The group count follows from the weights.
struct ConvProblem {
  // The gradient of a convolution from `output` to `input`, which is what ConvTranspose is.
  bool is_transposed = false;
  DType element = DType::Float32;
  Layout layout = Layout::ChannelsLast;
  Shape input;
  Shape weights;
  Shape output;
  Shape strides;
  Shape dilations;
  // The same before and after.
  Shape pads;
  // In bytes, of the input, and of the output and the residual.
  int64_t input_alignment = 4;
  int64_t output_alignment = 4;
  // Applied in this order.
  bool has_residual = false;
  bool has_bias = false;
  std::optional<Activation> activation;
  // Whether a fused problem may have an engine that must first be compiled.
  bool may_compile = false;
  Heuristic heuristic = Heuristic::A;

  bool is_fused() const { return has_residual || has_bias || activation; }
  auto operator<=>(const ConvProblem&) const = default;
};

struct ConvArguments {
  const std::byte* input = nullptr;
  const std::byte* weights = nullptr;
  const std::byte* residual = nullptr;
  const std::byte* bias = nullptr;
  std::byte* output = nullptr;
  std::byte* workspace = nullptr;
};

// An engine that was chosen for one problem.
class ConvPlan {
 public:
  virtual ~ConvPlan() = default;
  virtual std::string name() const = 0;
  virtual int64_t workspace_bytes() const = 0;
  virtual void run(const ConvArguments& arguments) = 0;
};

// Row-major: [rows, depth] times [depth, columns], or its transpose, for each of a batch.
struct MatrixProduct {
  // Otherwise float32.
  bool is_double = false;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  bool is_b_transposed = false;
  int64_t batch = 1;
  // Elements from one matrix of the batch to the next.
  int64_t a_step = 0;
  int64_t b_step = 0;
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  std::byte* product = nullptr;
};

struct GpuOptions {
  // Whether a plan's launches are captured as a CUDA graph, and replayed.
  bool uses_graphs = true;
  // Whether memory comes from CUDA's stream-ordered pool, or else from cudaMalloc.
  bool uses_memory_pool = true;
  std::shared_ptr<PinnedBudget> pinned = std::make_shared<PinnedBudget>();
};

class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual Stream& stream() = 0;
  // The buffer must be held until the work that uses it is done.
  virtual Buffer allocate(int64_t bytes) = 0;
  // Gives the driver back what the pool keeps of freed buffers.
  virtual void trim_memory_pool() = 0;
  // From now on, copies to and from the GPU with this index pass through pinned host memory.
  virtual void stage_copies_with(int peer) = 0;
  // Done when it returns.
  virtual void write(std::byte* target, std::span<const std::byte> bytes) = 0;
  virtual int32_t* fault() = 0;

  // Null if no engine takes the problem at this GPU's precision.
  virtual std::unique_ptr<ConvPlan> plan(const ConvProblem& problem, int64_t most_workspace) = 0;

  // For a kernel that the stream is running.
  virtual void launch(const Functor& functor) = 0;
  virtual void multiply(const MatrixProduct& product) = 0;
};

class Library {
 public:
  virtual ~Library() = default;

  // Throws Unavailable, with the reason, unless there is a GPU and the libraries suit.
  virtual int count_gpus() const = 0;
  virtual int64_t free_bytes(int index) const = 0;
  virtual Card describe(int index) const = 0;
  virtual std::shared_ptr<Gpu> open(int index, Precision precision,
                                    const GpuOptions& options) const = 0;
  // Lets one GPU reach another's memory directly. False if the machine does not allow it.
  virtual bool connect(int index, int peer) const = 0;

  // Has cuDNN build the operation graph, which needs no GPU. Throws if it finds fault.
  virtual void check(const ConvProblem& problem) const = 0;
  // As Gpu::plan(), for a GPU that need not be here, so the plan cannot run. `description` is
  // cuDNN's JSON of a device's properties, less the field for cuDNN's own version.
  virtual std::unique_ptr<ConvPlan> plan_for(const std::string& description, Precision precision,
                                             const ConvProblem& problem,
                                             int64_t most_workspace) const = 0;
};

constexpr std::string_view kNoDriver = "there is no NVIDIA driver";

// Throws Unavailable with that message. It is much quicker than loading the libraries.
void require_driver();

// Throws Unavailable, with the reason, if it or a library that it needs cannot be loaded.
const Library& load_library();

// Throws what a functor reported, if anything.
void check_fault(int32_t fault);

}  // namespace convserve::cuda
