#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vectorized.h"

// Reductions, and the moments of an InstanceNorm or a GroupNorm. They accumulate in double
// precision and in an order that does not depend on the thread count: a float32 sum over millions
// of pixels loses most of its digits.

namespace convserve::cpu {
namespace {

// A dense tensor seen as [outer, rows, columns], to be reduced over its rows in chunks.
struct Columns {
  int64_t outer = 1;
  int64_t rows = 1;
  int64_t columns = 1;

  // A power of two, which threads can share evenly.
  int64_t chunks() const {
    const auto wanted = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows) / 96));
    return std::clamp<int64_t>(wanted, 1, ceil_divide(32, outer));
  }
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
template <class Element, class Merge, bool kIsNorm = false>
class ReduceKernel : public Kernel {
 public:
  ReduceKernel(const Reduce& op, DType result, Columns shape, double identity)
      : name_(op.name()),
        result_(result),
        shape_(shape),
        identity_(identity),
        divisor_(op.kind == Reduce::Kind::Mean ? static_cast<double>(shape.rows) : 1) {}

  std::string name() const override { return "simd:" + name_; }
  int64_t scratch_bytes() const override {
    return shape_.chunks() > 1 ? shape_.partial_count() * 8 : 0;
  }

  void run(const KernelArguments& arguments) const override {
    shape_.chunks() > 1 ? reduce_in_chunks(arguments) : reduce_in_strips(arguments);
  }

 private:
  static const Element* input_of(const KernelArguments& arguments) {
    return reinterpret_cast<const Element*>(arguments.inputs[0]);
  }
  static double take(double total, double x) { return Merge{}(total, kIsNorm ? x * x : x); }

  void reduce_in_chunks(const KernelArguments& arguments) const {
    auto* partials = reinterpret_cast<double*>(arguments.scratch);
    const int64_t columns = shape_.columns;
    shape_.for_each_chunk(arguments.team, [&](int64_t task, int64_t offset, int64_t rows) {
      reduce(input_of(arguments) + offset, rows, columns, partials + (task * columns));
    });
    shape_.merge_chunks(partials, Merge{});
    for (int64_t o = 0; o < shape_.outer; ++o) {
      write(partials + (o * shape_.chunks() * columns), columns, arguments.output, o * columns);
    }
  }

  // With few rows, the threads share out the columns.
  void reduce_in_strips(const KernelArguments& arguments) const {
    constexpr int64_t kMostColumns = 1024;
    constexpr int64_t kUnit = 16;
    const int64_t units = ceil_divide(shape_.columns, kUnit);
    const int64_t cost = shape_.rows * std::min(kUnit, shape_.columns);
    arguments.team.for_ranges(shape_.outer * units, cost, [&](int64_t unit, int64_t end) {
      std::array<double, kMostColumns> totals;
      while (unit < end) {
        const int64_t o = unit / units;
        const int64_t first = unit % units * kUnit;
        const int64_t count =
            std::min({kMostColumns, (end - unit) * kUnit, shape_.columns - first});
        reduce(input_of(arguments) + (o * shape_.rows * shape_.columns) + first, shape_.rows, count,
               totals.data());
        write(totals.data(), count, arguments.output, (o * shape_.columns) + first);
        unit += ceil_divide(count, kUnit);
      }
    });
  }

  CONVSERVE_VECTORIZED void write(const double* totals, int64_t count, std::byte* output,
                                  int64_t first) const {
    const auto convert = [&, divisor = divisor_]<class T>(T* to) {
      if (!kIsNorm && divisor == 1) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(totals[i]);
        return;
      }
      for (int64_t i = 0; i < count; ++i) {
        to[i] = static_cast<T>(kIsNorm ? std::sqrt(totals[i]) : totals[i] / divisor);
      }
    };
    switch (result_) {
      case DType::Float64: convert(reinterpret_cast<double*>(output) + first); break;
      case DType::Float32: convert(floats(output) + first); break;
      default: convert(reinterpret_cast<Element*>(output) + first);
    }
  }

  CONVSERVE_VECTORIZED void reduce(const Element* input, int64_t rows, int64_t count,
                                   double* totals) const {
    const int64_t columns = shape_.columns;
    if (columns == 1) {
      *totals = std::ranges::fold_left(input, input + rows, identity_, take);
      return;
    }
    std::fill_n(totals, count, identity_);
    // Four rows at a time, in the same order, so that a total is loaded and stored less often.
    for (; rows >= 4; rows -= 4, input += 4 * columns) {
#pragma omp simd
      for (int64_t c = 0; c < count; ++c) {
        const double half = take(take(totals[c], input[c]), input[columns + c]);
        totals[c] = take(take(half, input[(2 * columns) + c]), input[(3 * columns) + c]);
      }
    }
    for (; rows > 0; --rows, input += columns) {
#pragma omp simd
      for (int64_t c = 0; c < count; ++c) totals[c] = take(totals[c], input[c]);
    }
  }

  std::string name_;
  DType result_;
  Columns shape_;
  double identity_;
  double divisor_;
};

// The sum of two floats, rounded once, is the same in either precision. Split attention has many.
class PairSumKernel : public Kernel {
 public:
  explicit PairSumKernel(Columns shape) : shape_(shape) {}

  std::string name() const override { return "simd:ReduceSum"; }

  void run(const KernelArguments& arguments) const override {
    arguments.team.for_ranges(shape_.outer * shape_.columns, 2, [&](int64_t begin, int64_t end) {
      add(floats(arguments.inputs[0]), {begin, end}, floats(arguments.output));
    });
  }

 private:
  CONVSERVE_VECTORIZED void add(const float* input, Interval part, float* output) const {
    const int64_t columns = shape_.columns;
    for (int64_t row = part.begin / columns * columns; row < part.end; row += columns) {
      const int64_t end = std::min(row + columns, part.end);
#pragma omp simd
      for (int64_t i = std::max(row, part.begin); i < end; ++i)
        output[i] = input[row + i] + input[row + i + columns];
    }
  }

  Columns shape_;
};

struct Larger {
  double operator()(double a, double b) const { return b > a || std::isnan(b) ? b : a; }
};
struct Smaller {
  double operator()(double a, double b) const { return b < a || std::isnan(b) ? b : a; }
};

// Writes each image's means, and then each image's variances. Every channel of a group gets the
// group's.
class MomentsKernel : public Kernel {
 public:
  MomentsKernel(Columns shape, int64_t group_size, DType result)
      : shape_(shape), group_size_(group_size), result_(result) {}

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

    const auto count = static_cast<double>(shape_.rows);
    for (int64_t image = 0; image < shape_.outer; ++image) {
      const std::span means(sums + (image * chunks * channels), channels);
      const std::span variances(squares + (image * chunks * channels), channels);
      for (int64_t c = 0; c < channels; ++c) {
        const double mean = means[c] / count;
        variances[c] = std::max((variances[c] / count) - (mean * mean), 0.0);
        means[c] = first_pixel(image)[c] + mean;
      }
      for (int64_t c = 0; c < channels && group_size_ > 1; c += group_size_) {
        pool(means.subspan(c, group_size_), variances.subspan(c, group_size_));
      }
      write(means, arguments.output, image * channels);
      write(variances, arguments.output, (shape_.outer + image) * channels);
    }
  }

 private:
  static void pool(std::span<double> means, std::span<double> variances) {
    const auto count = static_cast<double>(means.size());
    const double mean = std::ranges::fold_left(means, 0.0, std::plus{}) / count;
    double total = 0;
    for (size_t c = 0; c < means.size(); ++c) {
      total += variances[c] + ((means[c] - mean) * (means[c] - mean));
    }
    std::ranges::fill(means, mean);
    std::ranges::fill(variances, total / count);
  }

  void write(std::span<const double> values, std::byte* output, int64_t first) const {
    if (result_ == DType::Float64) {
      std::ranges::copy(values, reinterpret_cast<double*>(output) + first);
    } else {
      std::ranges::copy(values, floats(output) + first);
    }
  }

  CONVSERVE_VECTORIZED void add_moments(const float* input, int64_t rows, const float* about,
                                        double* sums, double* squares) const {
    const int64_t channels = shape_.columns;
    std::fill_n(sums, channels, 0.0);
    std::fill_n(squares, channels, 0.0);
    // Four rows at a time, so that the totals are loaded and stored less often.
    for (; rows >= 4; rows -= 4, input += 4 * channels) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const auto at = [&](int64_t row) {
          return static_cast<double>(input[(row * channels) + c]) - about[c];
        };
        sums[c] += (at(0) + at(1)) + (at(2) + at(3));
        squares[c] += ((at(0) * at(0)) + (at(1) * at(1))) + ((at(2) * at(2)) + (at(3) * at(3)));
      }
    }
    for (; rows > 0; --rows, input += channels) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const double deviation = static_cast<double>(input[c]) - about[c];
        sums[c] += deviation;
        squares[c] += deviation * deviation;
      }
    }
  }

  Columns shape_;
  int64_t group_size_;
  DType result_;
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
  if (op.kind >= ArgMax) {
    return compile_arg_extreme(op, input.dtype, shape.outer, shape.rows, shape.columns);
  }
  if (input.dtype == DType::UInt8) {
    if (op.kind == Max)
      return std::make_unique<ReduceKernel<uint8_t, Larger>>(op, result, shape, 0);
    if (op.kind > Mean || !is_floating(result)) return nullptr;
    return std::make_unique<ReduceKernel<uint8_t, std::plus<double>>>(op, result, shape, 0);
  }
  if (op.kind == Sum && shape.rows == 2 && result == DType::Float32)
    return std::make_unique<PairSumKernel>(shape);
  switch (op.kind) {
    case Sum:
    case Mean:
      return std::make_unique<ReduceKernel<float, std::plus<double>>>(op, result, shape, 0);
    case L2:
      return std::make_unique<ReduceKernel<float, std::plus<double>, true>>(op, result, shape, 0);
    case Max: return std::make_unique<ReduceKernel<float, Larger>>(op, result, shape, -kInfinity);
    case Min: return std::make_unique<ReduceKernel<float, Smaller>>(op, result, shape, kInfinity);
    default: return nullptr;
  }
}

KernelPointer compile(const Moments& op, const KernelRequest& request, Context& /*context*/) {
  return std::make_unique<MomentsKernel>(pixels_by_channels(request.input(0)), op.group_size,
                                         request.output.dtype);
}

}  // namespace convserve::cpu
