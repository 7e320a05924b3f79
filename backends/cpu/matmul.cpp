#include "backends/cpu/layer.h"

namespace convserve::cpu {

KernelPointer compile(const MatMul& op, const KernelRequest& request, Context& context) {
  Shape a = request.input(0).shape();
  Shape b = request.input(1).shape();
  Shape product = request.output.shape();
  if (!op.has_columns) {
    b.push_back(1);
    product.push_back(1);
  }
  if (!op.has_rows) product.insert(product.end() - 1, 1);
  if (b.size() == 2) {
    // One tall product is faster than a batch of short ones.
    a = {element_count(a) / a.back(), a.back()};
    product = {a[0], product.back()};
  }
  if (product.size() > DNNL_MAX_NDIMS) return nullptr;
  a.insert(a.begin(), product.size() - a.size(), 1);
  b.insert(b.begin(), product.size() - b.size(), 1);

  const size_t last = product.size() - 1;
  Strides b_strides = dense_strides(b, row_major_order(b.size()));
  if (op.transpose_b) {
    std::swap(b[last - 1], b[last]);
    std::swap(b_strides[last - 1], b_strides[last]);
  }
  Layer layer{.source = describe_row_major(a),
              .weights = describe(b, b_strides),
              .destination = describe_row_major(product),
              .channel_axis = op.has_columns ? std::optional(last) : std::nullopt};
  const bool is_worth_packing = request.inputs[1].constant != nullptr;
  layer.choose = [&](const Descriptor& source, const Descriptor& weights,
                     const dnnl::primitive_attr& attributes) {
    return dnnl::matmul::primitive_desc(
        context.engine, source,
        is_worth_packing ? weights : with_type(layer.weights, weights.get_data_type()),
        layer.destination, attributes, /*allow_empty=*/true);
  };
  return compile_layer(layer, request, context);
}

}  // namespace convserve::cpu
