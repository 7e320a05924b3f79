#pragma once

#include <cstring>
#include <vector>

#include "graph/layout.h"
#include "graph/op.h"

namespace convserve::reference {

inline int64_t position_on(const Quantization& quantization, const Index& index) {
  return quantization.is_per_tensor() ? 0 : index[quantization.axis];
}

// Indices are in the whole tensor's coordinates, whatever region is held.
struct Reader {
  View view;
  const std::byte* data = nullptr;
  // Set if its numbers stand for other, real ones.
  const Quantization* quantization = nullptr;

  const std::byte* at(const Index& index) const {
    return data + (view.offset_of(index) * size_of(view.dtype));
  }
  bool holds_reals() const { return quantization != nullptr || is_floating(view.dtype); }
  double real(const Index& index) const {
    if (quantization == nullptr) return load_real(view.dtype, at(index));
    return quantization->dequantize(static_cast<int32_t>(integer(index)),
                                    position_on(*quantization, index));
  }
  int64_t integer(const Index& index) const { return load_integer(view.dtype, at(index)); }
  // This tensor's index for an index of the tensor that it is broadcast against.
  Index broadcast(const Index& index) const {
    Index result(index.end() - std::ssize(view.whole), index.end());
    for (size_t axis = 0; axis < result.size(); ++axis) {
      if (view.whole[axis] == 1) result[axis] = 0;
    }
    return result;
  }
};

struct Writer {
  View view;
  std::byte* data = nullptr;
  const Quantization* quantization = nullptr;
  const ByteTable* table = nullptr;

  std::byte* at(const Index& index) const {
    return data + (view.offset_of(index) * size_of(view.dtype));
  }
  void set(const Index& index, double value) const {
    if (quantization == nullptr) {
      store_real(view.dtype, at(index), value);
      return;
    }
    const int32_t number =
        quantization->quantize(static_cast<float>(value), position_on(*quantization, index));
    set(index, int64_t{table != nullptr ? (*table)[number] : number});
  }
  void set(const Index& index, int64_t value) const { store_integer(view.dtype, at(index), value); }
  void set(const Index& index, const std::byte* element) const {
    std::memcpy(at(index), element, size_of(view.dtype));
  }
};

struct Call {
  std::vector<Reader> inputs;
  Writer output;

  bool has(size_t i) const { return i < inputs.size() && inputs[i].data != nullptr; }

  // Sets each element of the output's region to `element(index)`.
  template <class Element>
  void fill(const Element& element) const {
    for_each_index(output.view.region,
                   [&](const Index& index) { output.set(index, element(index)); });
  }
};

double apply(const Unary& op, double value);
double apply_epilogue(const Epilogue& epilogue, const Call& call, const Index& index, double value);

void compute(const Unary& op, const Call& call);
void compute(const Binary& op, const Call& call);
void compute(const Where& op, const Call& call);
void compute(const Cast& op, const Call& call);
void compute(const ScaleShift& op, const Call& call);
void compute(const Quantize& op, const Call& call);
void compute(const Dequantize& op, const Call& call);
void compute(const Lookup& op, const Call& call);

void compute(const Conv& op, const Call& call);
void compute(const ConvTranspose& op, const Call& call);
void compute(const Pool& op, const Call& call);
void compute(const Resize& op, const Call& call);
void compute(const GridSample& op, const Call& call);
void compute(const MatMul& op, const Call& call);
void compute(const Recurrence& op, const Call& call);

void compute(const Reduce& op, const Call& call);
void compute(const InstanceNorm& op, const Call& call);
void compute(const Moments& op, const Call& call);
void compute(const LayerNorm& op, const Call& call);
void compute(const Softmax& op, const Call& call);

void compute(const Identity& op, const Call& call);
void compute(const Reshape& op, const Call& call);
void compute(const Transpose& op, const Call& call);
void compute(const Slice& op, const Call& call);
void compute(const Expand& op, const Call& call);
void compute(const Concat& op, const Call& call);
void compute(const Pad& op, const Call& call);
void compute(const Tile& op, const Call& call);
void compute(const DepthToSpace& op, const Call& call);
void compute(const SpaceToDepth& op, const Call& call);
void compute(const Gather& op, const Call& call);

void compute(const TopK& op, const Call& call);
void compute(const GatherElements& op, const Call& call);

}  // namespace convserve::reference
