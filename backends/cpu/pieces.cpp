#include "backends/cpu/pieces.h"

#include <algorithm>
#include <atomic>

namespace convserve::cpu {
namespace {

std::atomic<int64_t> kept_entries = 0;

class KeptKernel : public Kernel {
 public:
  KeptKernel(KernelPointer kernel, int64_t entries)
      : kernel_(std::move(kernel)), entries_(entries) {
    kept_entries += entries_;
  }
  ~KeptKernel() override { kept_entries -= entries_; }

  std::string name() const override { return kernel_->name(); }
  void run(const KernelArguments& arguments) const override { kernel_->run(arguments); }

 private:
  KernelPointer kernel_;
  int64_t entries_;
};

class PiecewiseKernel : public Kernel {
 public:
  PiecewiseKernel(std::string name, const KernelRequest& request, PieceCompiler compile_piece,
                  Shape piece_shape)
      : name_(std::move(name)),
        op_(request.op),
        inputs_(request.inputs),
        output_(request.output),
        compile_piece_(std::move(compile_piece)),
        piece_shape_(std::move(piece_shape)) {}

  std::string name() const override { return name_; }

  void run(const KernelArguments& arguments) const override {
    Shape counts = output_.shape();
    std::ranges::transform(counts, piece_shape_, counts.begin(), ceil_divide);
    for_each_index(whole_box(counts), [&](const Index& number) {
      const KernelRequest piece{op_, inputs_, piece_at(number)};
      const int64_t offset = output_.offset_of(origin(piece.output.region));
      compile_piece_(piece)->run({arguments.inputs,
                                  arguments.output + (offset * size_of(output_.dtype)), nullptr,
                                  arguments.team});
    });
  }

 private:
  View piece_at(const Index& number) const {
    View piece = output_;
    for (size_t axis = 0; axis < piece.rank(); ++axis) {
      Interval& part = piece.region[axis];
      part.begin += number[axis] * piece_shape_[axis];
      part.end = std::min(part.end, part.begin + piece_shape_[axis]);
    }
    return piece;
  }

  std::string name_;
  Op op_;
  std::vector<Operand> inputs_;
  View output_;
  PieceCompiler compile_piece_;
  Shape piece_shape_;
};

}  // namespace

KernelPointer compile_in_pieces(const KernelRequest& request, PieceCompiler compile_piece,
                                const Shape& entries) {
  Shape piece_shape = request.output.shape();
  bool fits = true;
  int64_t total = 0;
  for (size_t axis = 0; axis < piece_shape.size(); ++axis) {
    const int64_t each = entries.empty() ? 1 : entries[axis];
    const int64_t most = kMostEntriesForAnAxis / each;
    fits = fits && piece_shape[axis] <= most;
    piece_shape[axis] = std::min(piece_shape[axis], std::max<int64_t>(most, 1));
    total += piece_shape[axis] * each;
  }
  if (fits && kept_entries + total <= kMostKeptEntries) {
    KernelPointer kernel = compile_piece(request);
    return kernel ? std::make_unique<KeptKernel>(std::move(kernel), total) : nullptr;
  }

  KernelRequest first_element = request;
  for (Interval& part : first_element.output.region) part.end = part.begin + 1;
  const KernelPointer sample = compile_piece(first_element);
  if (!sample) return nullptr;
  return std::make_unique<PiecewiseKernel>(sample->name(), request, std::move(compile_piece),
                                           std::move(piece_shape));
}

}  // namespace convserve::cpu
