#include <numeric>

#include "backends/cuda/kernels.h"
#include "base/error.h"

namespace convserve::cuda {
namespace {

// Elements between the matrices of a dense tensor, on each of `rank` batch axes.
Strides batch_steps(Shape shape, size_t rank) {
  const int64_t matrix = shape.size() < 2 ? 0 : shape.back() * shape[shape.size() - 2];
  shape.resize(std::max<size_t>(shape.size(), 2) - 2);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  Strides steps = dense_strides(shape, row_major_order(rank));
  for (size_t axis = 0; axis < rank; ++axis) steps[axis] *= shape[axis] == 1 ? 0 : matrix;
  return steps;
}

}  // namespace

KernelPointer compile(const MatMul& op, const KernelRequest& request, Context& context) {
  const DType dtype = request.output.dtype;
  if (dtype == DType::Float16) fail(Code::Internal, "float16 is widened when a model is loaded");
  Shape batch = request.output.shape();
  const auto take_last = [&](bool is_there) {
    const int64_t size = is_there ? batch.back() : 1;
    if (is_there) batch.pop_back();
    return size;
  };
  MatrixProduct product{.is_double = dtype == DType::Float64,
                        .depth = request.input(0).whole.back(),
                        .is_b_transposed = op.transpose_b};
  product.columns = take_last(op.has_columns);
  product.rows = take_last(op.has_rows);
  Strides a_steps = batch_steps(request.input(0).shape(), batch.size());
  Strides b_steps = batch_steps(request.input(1).shape(), batch.size());
  if (request.input(1).rank() <= 2) {
    // One tall product is faster than a batch of short ones.
    product.rows *= element_count(std::exchange(batch, {}));
  } else {
    product.batch = take_last(true);
    product.a_step = a_steps.back();
    product.b_step = b_steps.back();
  }

  const auto run = [=, &gpu = context.gpu](const Call& call) {
    const Located output = call.output();
    if (product.depth == 0) gpu.launch(MapChain(output, std::nullopt).functor());
    MatrixProduct part = product;
    part.product = output.elements.data;
    for_each_index(whole_box(batch), [&](const Index& index) {
      const auto matrix = [&](size_t input, const Strides& steps) {
        return call.input(input).elements.data +
               (std::inner_product(index.begin(), index.end(), steps.begin(), int64_t{0}) *
                size_of(dtype));
      };
      part.a = matrix(0, a_steps);
      part.b = matrix(1, b_steps);
      if (part.depth > 0) gpu.multiply(part);
      part.product += part.batch * part.rows * part.columns * size_of(dtype);
    });
    if (op.epilogue.empty()) return;
    MapChain chain(output, output);
    append_epilogue(chain, op.epilogue, call);
    gpu.launch(chain.functor());
  };
  return make_kernel(op.epilogue.empty() ? "cublas" : "cublas+cuda:map", request, run);
}

}  // namespace convserve::cuda
