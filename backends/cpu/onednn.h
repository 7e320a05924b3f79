#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <vector>

#include "backends/device.h"

namespace convserve::cpu {

struct Context {
  Context(WeightStore& store, int widest_executor);

  const dnnl::engine& engine;
  WeightStore& weights;
  // oneDNN cuts a primitive's work into this many parts when it is created, whatever team runs it.
  int threads;
  // Whether layers do so with their inputs and weights. They still sum in float32.
  bool rounds_to_bfloat16 = false;
};

using Descriptor = dnnl::memory::desc;

Descriptor describe(const Shape& shape, const Strides& strides);
Descriptor describe_row_major(const Shape& shape);
// For one that has strides.
Descriptor with_type(const Descriptor& plain, dnnl::memory::data_type type);

// Strict float32, with scratch memory from the caller: the only mode in which a primitive may run
// on another thread than the one that made it.
dnnl::primitive_attr base_attributes();

struct Eltwise {
  dnnl::algorithm algorithm;
  float alpha = 0;
  float beta = 0;
};
// None where oneDNN lacks the function, or would turn a NaN into a number, as its Relu does.
std::optional<Eltwise> as_eltwise(const Unary& op);

// A primitive as a kernel.
class Primitive : public Kernel {
 public:
  // Feeds one of the primitive's arguments from one of the kernel's inputs.
  struct Binding {
    int argument;
    Descriptor descriptor;
    size_t input;
  };

  Primitive(Context& context, const dnnl::primitive_desc_base& description,
            const std::vector<Binding>& inputs);

  std::string name() const override { return name_; }
  int64_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const KernelArguments& arguments) const override;

 private:
  const Context& context_;
  dnnl::primitive primitive_;
  std::string name_;
  int64_t scratch_bytes_;
  std::vector<Binding> inputs_;
  Descriptor output_;
  Descriptor scratch_;
};

std::unique_ptr<Primitive> make_reorder(Context& context, const Descriptor& from,
                                        const Descriptor& to);

}  // namespace convserve::cpu
