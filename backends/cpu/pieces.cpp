#include "backends/cpu/pieces.h"

#include <algorithm>

namespace convserve::cpu {
namespace {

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

  void run(const KernelArguments& arguments) override {
    Shape counts = output_.shape();
    std::ranges::transform(counts, piece_shape_, counts.begin(), ceil_divide);
    for_each_index(whole_box(counts), [&](const Index& number) {
      const KernelRequest piece{op_, inputs_, piece_at(number)};
      const int64_t offset = output_.offset_of(origin(piece.output.region));
      compile_piece_(piece)->run(
          {arguments.inputs, arguments.output + (offset * size_of(output_.dtype)), nullptr});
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
  for (size_t axis = 0; axis < piece_shape.size(); ++axis) {
    const int64_t most = kMostTableEntries / (entries.empty() ? 1 : entries[axis]);
    if (piece_shape[axis] <= most) continue;
    piece_shape[axis] = std::max<int64_t>(most, 1);
    fits = false;
  }
  if (fits) return compile_piece(request);

  KernelRequest first_element = request;
  for (Interval& part : first_element.output.region) part.end = part.begin + 1;
  const KernelPointer sample = compile_piece(first_element);
  if (!sample) return nullptr;
  return std::make_unique<PiecewiseKernel>(sample->name(), request, std::move(compile_piece),
                                           std::move(piece_shape));
}

}  // namespace convserve::cpu
