#include <algorithm>
#include <cstring>
#include <random>

#include "backends/reference/reference.h"
#include "backends/view_copies.h"
#include "tests/support/host_gpu.h"
#include "tests/support/operator_cases.h"

namespace convserve::test {
namespace {

// A region of a tensor between guard bytes that read as NaN.
class GuardedRegion {
 public:
  GuardedRegion(const TensorType& type, const Box& region, const AxisOrder& order)
      : view_{type.dtype, type.shape, region, dense_strides(extents(region), order)},
        bytes_((2 * kGuard) + (element_count(extents(region)) * size_of(type.dtype)), kPattern) {}

  const View& view() const { return view_; }
  std::byte* data() { return &bytes_[kGuard]; }

  void fill_from(const Tensor& whole) {
    const View source = View::row_major(whole.type());
    const int64_t width = size_of(view_.dtype);
    for_each_index(view_.region, [&](const Index& i) {
      std::memcpy(data() + (view_.offset_of(i) * width),
                  whole.data() + (source.offset_of(i) * width), width);
    });
  }

  // Returns the region's address on the device.
  std::byte* upload(Device& device) {
    buffer_ = device.memory().allocate(std::ssize(bytes_));
    device.stream().upload(buffer_.get(), std::ssize(bytes_),
                           [this](std::byte* to) { std::ranges::copy(bytes_, to); });
    return buffer_.get() + kGuard;
  }

  void download(Device& device) {
    device.stream().download(buffer_.get(), std::ssize(bytes_), [this](const std::byte* from) {
      std::copy_n(from, bytes_.size(), bytes_.begin());
    });
  }

  Tensor contents() { return {{view_.dtype, {element_count(view_.shape())}}, nullptr, data()}; }

  bool guards_are_intact() const {
    const auto is_pattern = [](std::byte byte) { return byte == kPattern; };
    return std::all_of(bytes_.begin(), bytes_.begin() + kGuard, is_pattern) &&
           std::all_of(bytes_.end() - kGuard, bytes_.end(), is_pattern);
  }

 private:
  static constexpr int64_t kGuard = 256;
  static constexpr std::byte kPattern{0xff};

  View view_;
  std::vector<std::byte> bytes_;
  Buffer buffer_;
};

// Part of each spatial axis, as a band or a strip of an image would be.
Box random_region(const Shape& shape, std::mt19937& engine) {
  Box box = whole_box(shape);
  for (size_t axis = 2; axis < box.size(); ++axis) {
    box[axis].begin = static_cast<int64_t>(engine() % shape[axis]);
    box[axis].end =
        box[axis].begin + 1 + static_cast<int64_t>(engine() % (shape[axis] - box[axis].begin));
  }
  return box;
}

// Computes one region of a node from nothing but its inputs' footprints.
void expect_region(Device& device, const Graph& graph, const Node& node,
                   const std::vector<Tensor>& values, const Tensor& whole, const Box& region) {
  KernelRequest request{.op = node.op, .inputs = {}, .output = View::row_major(node.type)};
  for (const ValueId id : node.inputs) {
    request.inputs.push_back(id == kAbsent ? Operand{.is_present = false}
                                           : Operand{View::row_major(values[id].type())});
  }
  const Arrangement arrangement = device.arrange(request);
  std::vector<GuardedRegion> inputs;
  inputs.reserve(node.inputs.size());
  std::vector<const std::byte*> addresses(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    const Tensor& value = values[node.inputs[i]];
    inputs.emplace_back(value.type(),
                        footprint(node.op, {i, value.shape(), node.type.shape, region}),
                        arrangement.inputs[i].value_or(row_major_order(value.shape().size())));
    inputs.back().fill_from(value);
    request.inputs[i].view = inputs.back().view();
    if (request.input(i).shape() == value.shape()) {
      request.inputs[i].constant = graph.constant(node.inputs[i]);
    }
    addresses[i] = inputs.back().upload(device);
  }
  GuardedRegion output(node.type, region, arrangement.output);
  request.output = output.view();
  std::unique_ptr<Kernel> kernel;
  device.stream().prepare([&] { kernel = device.compile(request); });
  synchronize({&device});
  const Buffer scratch = device.memory().allocate(kernel->scratch_bytes());
  device.stream().launch({kernel.get(), addresses, output.upload(device), scratch.get()});
  output.download(device);
  synchronize({&device});

  GuardedRegion expected(node.type, region, arrangement.output);
  expected.fill_from(whole);
  EXPECT_TRUE(is_close(output.contents(), expected.contents(), 1e-4))
      << node.description() << " on " << kernel->name();
  EXPECT_TRUE(output.guards_are_intact()) << node.description();
}

class Operators : public testing::TestWithParam<std::tuple<std::string, size_t>> {
 protected:
  const OperatorCase& test_case = operator_cases()[std::get<1>(GetParam())];
  std::unique_ptr<Device> device;

  void SetUp() override {
    const std::string& back_end = std::get<0>(GetParam());
    if (back_end.starts_with("gpu") && !why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
    device = make_device(back_end);
  }
};

TEST_P(Operators, MatchTheReference) {
  SCOPED_TRACE(test_case.model.nodes);
  const std::vector<Tensor> want = test_case.model.judge();
  if (test_case.expected) {
    EXPECT_TRUE(is_close(want[0], *test_case.expected, 1e-6));
  }
  const std::vector<Tensor> got = test_case.model.run(*device);
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], want[i])) << "output " << i;
}

TEST_P(Operators, ComputeARegionFromItsFootprint) {
  SCOPED_TRACE(test_case.model.nodes);
  const Graph graph =
      resolve_for(*device, test_case.model.optimized(), test_case.model.bound_inputs());
  std::mt19937 engine(std::get<1>(GetParam()));
  std::vector<Tensor> values;
  for (const Node& node : graph.nodes) {
    if (const auto* input = std::get_if<Input>(&node.op)) {
      values.push_back(test_case.model.inputs[input->index].second);
    } else if (const auto* constant = std::get_if<Constant>(&node.op)) {
      values.push_back(constant->value);
    } else {
      std::vector<const Tensor*> operands;
      operands.reserve(node.inputs.size());
      for (const ValueId id : node.inputs)
        operands.push_back(id == kAbsent ? nullptr : &values[id]);
      const Tensor whole = reference::evaluate(node.op, operands, node.type);
      for (int i = 0; i < 2 && whole.size() > 0; ++i) {
        expect_region(*device, graph, node, values, whole, random_region(node.type.shape, engine));
      }
      values.push_back(whole);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EveryBackEnd, Operators,
                         testing::Combine(testing::ValuesIn(back_ends()),
                                          testing::Range<size_t>(0, operator_cases().size())),
                         [](const auto& instance) {
                           return std::get<0>(instance.param) + "_" +
                                  operator_cases()[std::get<1>(instance.param)].name;
                         });

TEST(ViewCopies, FindAReshapesRegionInsideOneRowOfItsInput) {
  const View held{DType::Float32, {3, 5}, {{1, 2}, {2, 4}}, {2, 1}};
  const View output{DType::Float32, {15}, {{7, 9}}, {1}};
  const ViewCopy copy = view_copy(Reshape{}, 0, held, output);
  EXPECT_EQ(copy.source_offset, 0);
  EXPECT_EQ(copy.source_strides, Strides{1});
}

TEST(CpuConvolutions, NeverRunOnOurReference) {
  const std::unique_ptr<Device> device = make_device("cpu");
  for (const OperatorCase& test_case : operator_cases()) {
    for (const StepSummary& step : test_case.model.plan(*device).steps) {
      if (step.op.starts_with("Conv")) {
        EXPECT_NE(step.kernel, "ref:double") << test_case.model.nodes;
      }
    }
  }
}

}  // namespace
}  // namespace convserve::test
