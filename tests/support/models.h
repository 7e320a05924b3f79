#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "base/error.h"
#include "graph/graph.h"
#include "runtime/plan.h"

namespace convserve::test {

Tensor floats(const Shape& shape, const std::vector<double>& values);
// first, first + 1, ...
Tensor counting(const Shape& shape, double first = 1);
Tensor filled(const Shape& shape, double value);
// Different values on each call.
Tensor noise(const Shape& shape);
Tensor integers(const std::vector<int64_t>& values);
Tensor typed(DType dtype, const Shape& shape, const std::vector<int64_t>& values);

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// An ONNX model whose inputs have dynamic sizes.
struct ModelText {
  // In ONNX's text syntax.
  std::string nodes;
  NamedTensors inputs;
  NamedTensors weights;
  int opset = 17;
  std::vector<std::pair<std::string, DType>> outputs = {{"y", DType::Float32}};

  std::string serialize(bool fixes_sizes = false) const;
  Graph import() const;
  Graph optimized() const;
  std::vector<Tensor> input_values() const;
  std::vector<BoundInput> bound_inputs() const;
  Plan plan(Device& device) const;
  std::vector<Tensor> run(Device& device) const;
  // The reference's result for the graph as exported.
  std::vector<Tensor> judge() const;
};

// "cpu"; "onednn", which is that without our own layers; "reference"; "hosted", which is the CUDA
// back end on a stand-in; and "gpu". Those two are in NCHW, unless "Nhwc" follows.
const std::vector<std::string>& back_ends();
std::unique_ptr<Device> make_device(const std::string& back_end,
                                    int64_t memory_limit = int64_t{1} << 32);

// "Conv+Relu" for each step but the copies.
std::vector<std::string> computed_steps(const Plan& plan);

testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance = 1e-5);
// Element by element, each to within 1e-4 of its own size, or of 1 if that is larger. A NaN or an
// infinity matches only its like.
testing::AssertionResult is_close_everywhere(const Tensor& got, const Tensor& want);
testing::AssertionResult fails_with(const std::function<void()>& work,
                                    const std::vector<std::string>& phrases);

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace convserve::test
