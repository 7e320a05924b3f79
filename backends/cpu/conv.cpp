#include "backends/cpu/layer.h"

namespace convserve::cpu {
namespace {

constexpr bool kAllowEmpty = true;

// A window on one region, in oneDNN's terms. One spatial axis becomes two with a height of 1,
// because some of its fast kernels are only 2-D.
struct Geometry {
  Geometry(const Window& window, const KernelRequest& request)
      : source(request.input(0).shape()),
        destination(request.output.shape()),
        weights(request.input(1).whole),
        strides(window.strides) {
    for (const int64_t dilation : window.dilations) gaps.push_back(dilation - 1);
    if (request.has(2)) bias = describe_row_major(request.input(2).whole);
    if (window.rank() > 1) return;
    for (Shape* shape : {&source, &destination, &weights}) shape->insert(shape->begin() + 2, 1);
    strides.insert(strides.begin(), 1);
    gaps.insert(gaps.begin(), 0);
    pads_before = pads_after = {0};
  }

  Shape source;
  Shape destination;
  Shape weights;
  Shape strides;
  Shape gaps;
  Shape pads_before;
  Shape pads_after;
  Descriptor bias;
};

Descriptor describe_channels_last(const Shape& shape) {
  return describe(shape, dense_strides(shape, channels_last_order(shape.size())));
}

// oneDNN wants [group,] output channel, input channel, taps, whichever way they lie in memory.
Descriptor describe_weights(Shape shape, int64_t group, bool inputs_first) {
  shape[0] /= group;
  if (group > 1) shape.insert(shape.begin(), group);
  Strides strides = dense_strides(shape, row_major_order(shape.size()));
  if (inputs_first) {
    const size_t first = group > 1 ? 1 : 0;
    std::swap(shape[first], shape[first + 1]);
    std::swap(strides[first], strides[first + 1]);
  }
  return describe(shape, strides);
}

template <class Forward>
KernelPointer compile_convolution(const Geometry& geometry, int64_t group,
                                  const KernelRequest& request, Context& context) {
  constexpr bool kTransposed = std::is_same_v<Forward, dnnl::deconvolution_forward>;
  Layer layer{.source = describe_channels_last(geometry.source),
              .weights = describe_weights(geometry.weights, group, kTransposed),
              .destination = describe_channels_last(geometry.destination),
              .channel_axis = 1};
  layer.choose = [&](const Descriptor& source, const Descriptor& weights,
                     const dnnl::primitive_attr& attributes) {
    return typename Forward::primitive_desc(
        context.engine, dnnl::prop_kind::forward_inference,
        kTransposed ? dnnl::algorithm::deconvolution_direct : dnnl::algorithm::convolution_direct,
        source, weights, geometry.bias, layer.destination, geometry.strides, geometry.gaps,
        geometry.pads_before, geometry.pads_after, attributes, kAllowEmpty);
  };
  return compile_layer(layer, request, context);
}

}  // namespace

KernelPointer compile(const Conv& op, const KernelRequest& request, Context& context) {
  Geometry geometry(op.window, request);
  for (size_t axis = 0; axis < op.window.rank(); ++axis) {
    const Interval reach = op.window.reach(axis, request.output.region[axis + 2]);
    const Interval held = request.input(0).region[axis + 2];
    geometry.pads_before.push_back(held.begin - reach.begin);
    geometry.pads_after.push_back(std::max<int64_t>(reach.end - held.end, 0));
  }
  return compile_convolution<dnnl::convolution_forward>(geometry, op.group, request, context);
}

KernelPointer compile(const ConvTranspose& op, const KernelRequest& request, Context& context) {
  Geometry geometry(op.window, request);
  for (size_t axis = 0; axis < op.window.rank(); ++axis) {
    const Interval written = op.window.reach(axis, request.input(0).region[axis + 2]);
    const Interval wanted = request.output.region[axis + 2];
    geometry.pads_before.push_back(wanted.begin - written.begin);
    geometry.pads_after.push_back(written.end - wanted.end);
  }
  return compile_convolution<dnnl::deconvolution_forward>(geometry, op.group, request, context);
}

}  // namespace convserve::cpu
