#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vectorized.h"

// Reductions and InstanceNorm. They accumulate in double precision and in an order that does not
// depend on the thread count: a float32 sum over millions of pixels loses most of its digits.

namespace convserve::cpu {
namespace {

// A dense tensor seen as [outer, rows, columns], to be reduced over its rows in chunks.
struct Columns {
  int64_t outer = 1;
  int64_t rows = 1;
  int64_t columns = 1;

  int64_t chunks() const { return std::clamp<int64_t>(rows / 64, 1, ceil_divide(32, outer)); }
  int64_t partial_count() const { return outer * chunks() * columns; }

  // Calls `function(task, offset, rows)` for each chunk; task `o * chunks() + c` is chunk c of o.
  template <class Function>
  void for_each_chunk(Team team, const Function& function) const {
    const int64_t count = chunks();
    team.for_ranges(outer * count, rows / count * columns, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = rows * (task % count) / count;
        const int64_t last = rows * ((task % count) + 1) / count;
        function(task, ((task / count * rows) + first) * columns, last - first);
      }
    });
  }

  // Folds every chunk's partial results into the first chunk's.
  template <class Merge>
  void merge_chunks(double* partials, const Merge& merge) const {
    for (int64_t o = 0; chunks() > 1 && o < outer; ++o) {
      double* first = partials + (o * chunks() * columns);
      for (int64_t chunk = 1; chunk < chunks(); ++chunk) {
        std::transform(first, first + columns, first + (chunk * columns), first, merge);
      }
    }
  }
};

// With `kIsNorm` it merges squares, and gives the root.
template <class Merge, bool kIsNorm = false>
class ReduceKernel : public Kernel {
 public:
  ReduceKernel(const Reduce& op, DType result, Columns shape, double identity)
      : name_(op.name()),
        result_(result),
        shape_(shape),
        identity_(identity),
        divisor_(op.kind == Reduce::Kind::Mean ? static_cast<double>(shape.rows) : 1) {}

  std::string name() const override { return "simd:" + name_; }
  int64_t scratch_bytes() const override { return shape_.partial_count() * 8; }

  void run(const KernelArguments& arguments) const override {
    auto* partials = reinterpret_cast<double*>(arguments.scratch);
    const int64_t columns = shape_.columns;
    shape_.for_each_chunk(arguments.team, [&](int64_t task, int64_t offset, int64_t rows) {
      reduce_chunk(floats(arguments.inputs[0]) + offset, rows, partials + (task * columns));
    });
    shape_.merge_chunks(partials, Merge{});
    const int64_t pitch = shape_.chunks() * columns;
    const auto write = [&]<class T>(T* output) {
      for (int64_t o = 0; o < shape_.outer; ++o) {
        std::transform(partials + (o * pitch), partials + (o * pitch) + columns,
                       output + (o * columns), [&](double total) {
                         return static_cast<T>(kIsNorm ? std::sqrt(total) : total / divisor_);
                       });
      }
    };
    result_ == DType::Float64 ? write(reinterpret_cast<double*>(arguments.output))
                              : write(floats(arguments.output));
  }

 private:
  static double take(double total, double x) { return Merge{}(total, kIsNorm ? x * x : x); }

  CONVSERVE_VECTORIZED void reduce_chunk(const float* input, int64_t rows, double* totals) const {
    const int64_t columns = shape_.columns;
    if (columns == 1) {
      *totals = std::ranges::fold_left(input, input + rows, identity_, take);
      return;
    }
    std::fill_n(totals, columns, identity_);
    // Four rows at a time, in the same order, so that a total is loaded and stored less often.
    for (; rows >= 4; rows -= 4, input += 4 * columns) {
#pragma omp simd
      for (int64_t c = 0; c < columns; ++c) {
        const double half = take(take(totals[c], input[c]), input[columns + c]);
        totals[c] = take(take(half, input[(2 * columns) + c]), input[(3 * columns) + c]);
      }
    }
    for (; rows > 0; --rows, input += columns) {
#pragma omp simd
      for (int64_t c = 0; c < columns; ++c) totals[c] = take(totals[c], input[c]);
    }
  }

  std::string name_;
  DType result_;
  Columns shape_;
  double identity_;
  double divisor_;
};

struct Larger {
  double operator()(double a, double b) const { return b > a || std::isnan(b) ? b : a; }
};
struct Smaller {
  double operator()(double a, double b) const { return b < a || std::isnan(b) ? b : a; }
};

// Writes each image's means, and then each image's variances, as doubles.
class MomentsKernel : public Kernel {
 public:
  explicit MomentsKernel(Columns shape) : shape_(shape) {}

  std::string name() const override { return "simd:Moments"; }
  int64_t scratch_bytes() const override { return shape_.partial_count() * 16; }

  void run(const KernelArguments& arguments) const override {
    const int64_t channels = shape_.columns;
    const int64_t chunks = shape_.chunks();
    const float* input = floats(arguments.inputs[0]);
    auto* sums = reinterpret_cast<double*>(arguments.scratch);
    double* squares = sums + shape_.partial_count();

    // Moments are taken about each image's first pixel, so that a large mean does not cancel.
    const auto first_pixel = [&](int64_t image) {
      return input + (image * shape_.rows * channels);
    };
    shape_.for_each_chunk(arguments.team, [&](int64_t task, int64_t offset, int64_t rows) {
      add_moments(input + offset, rows, first_pixel(task / chunks), sums + (task * channels),
                  squares + (task * channels));
    });
    shape_.merge_chunks(sums, std::plus{});
    shape_.merge_chunks(squares, std::plus{});

    auto* means = reinterpret_cast<double*>(arguments.output);
    double* variances = means + (shape_.outer * channels);
    const auto count = static_cast<double>(shape_.rows);
    for (int64_t image = 0; image < shape_.outer; ++image) {
      for (int64_t c = 0; c < channels; ++c) {
        const double mean = sums[(image * chunks * channels) + c] / count;
        const double variance = (squares[(image * chunks * channels) + c] / count) - (mean * mean);
        *means++ = first_pixel(image)[c] + mean;
        *variances++ = std::max(variance, 0.0);
      }
    }
  }

 private:
  CONVSERVE_VECTORIZED void add_moments(const float* input, int64_t rows, const float* about,
                                        double* sums, double* squares) const {
    const int64_t channels = shape_.columns;
    std::fill_n(sums, channels, 0.0);
    std::fill_n(squares, channels, 0.0);
    for (int64_t row = 0; row < rows; ++row, input += channels) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const double deviation = static_cast<double>(input[c]) - about[c];
        sums[c] += deviation;
        squares[c] += deviation * deviation;
      }
    }
  }

  Columns shape_;
};

class InstanceNormKernel : public Kernel {
 public:
  InstanceNormKernel(Columns shape, float epsilon)
      : shape_(shape), moments_(shape), epsilon_(epsilon) {}

  std::string name() const override { return "simd:InstanceNormalization"; }
  int64_t scratch_bytes() const override {
    return moments_.scratch_bytes() + (shape_.outer * shape_.columns * 24);
  }

  void run(const KernelArguments& arguments) const override {
    const int64_t channels = shape_.columns;
    const int64_t count = shape_.outer * channels;
    std::byte* const results = arguments.scratch + moments_.scratch_bytes();
    moments_.run({arguments.inputs, results, arguments.scratch, arguments.team});
    const auto* moments = reinterpret_cast<const double*>(results);
    float* means = floats(results + (count * 16));
    float* factors = means + count;
    for (int64_t i = 0; i < count; ++i) {
      means[i] = static_cast<float>(moments[i]);
      factors[i] = static_cast<float>(floats(arguments.inputs[1])[i % channels] /
                                      std::sqrt(moments[count + i] + epsilon_));
    }
    shape_.for_each_chunk(arguments.team, [&](int64_t task, int64_t offset, int64_t rows) {
      const int64_t first = task / shape_.chunks() * channels;
      normalize(floats(arguments.inputs[0]) + offset, rows, means + first, factors + first,
                floats(arguments.inputs[2]), floats(arguments.output) + offset);
    });
  }

 private:
  CONVSERVE_VECTORIZED void normalize(const float* input, int64_t rows, const float* means,
                                      const float* factors, const float* bias,
                                      float* output) const {
    const int64_t channels = shape_.columns;
    for (int64_t row = 0; row < rows; ++row, input += channels, output += channels) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        output[c] = ((input[c] - means[c]) * factors[c]) + bias[c];
      }
    }
  }

  Columns shape_;
  MomentsKernel moments_;
  double epsilon_;
};

Columns pixels_by_channels(const View& view) {
  const Shape shape = view.shape();
  return {shape[0], element_count({shape.begin() + 2, shape.end()}), shape[1]};
}

}  // namespace

KernelPointer compile(const Reduce& op, const KernelRequest& request, Context& /*context*/) {
  const View& input = request.input(0);
  Columns shape;
  for (const size_t axis : input.memory_order()) {
    int64_t& kept = shape.rows == 1 ? shape.outer : shape.columns;
    (op.reduced[axis] ? shape.rows : kept) *= input.region[axis].size();
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const DType result = request.output.dtype;
  using enum Reduce::Kind;
  switch (op.kind) {
    case Sum:
    case Mean: return std::make_unique<ReduceKernel<std::plus<double>>>(op, result, shape, 0);
    case L2: return std::make_unique<ReduceKernel<std::plus<double>, true>>(op, result, shape, 0);
    case Max: return std::make_unique<ReduceKernel<Larger>>(op, result, shape, -kInfinity);
    case Min: return std::make_unique<ReduceKernel<Smaller>>(op, result, shape, kInfinity);
    case ArgMax:
    case ArgMin: return compile_arg_extreme(op, shape.outer, shape.rows, shape.columns);
    default: return nullptr;
  }
}

KernelPointer compile(const InstanceNorm& op, const KernelRequest& request, Context& /*context*/) {
  if (request.output.shape() != request.input(0).shape()) return nullptr;
  return std::make_unique<InstanceNormKernel>(pixels_by_channels(request.input(0)), op.epsilon);
}

KernelPointer compile(const Moments& op, const KernelRequest& request, Context& /*context*/) {
  if (op.group_size != 1 || request.output.dtype != DType::Float64) return nullptr;
  return std::make_unique<MomentsKernel>(pixels_by_channels(request.input(0)));
}

}  // namespace convserve::cpu
