#include <algorithm>

#include "backends/reference/reference.h"
#include "engine/npy.h"
#include "graph/interpreter.h"
#include "graph/rewrites/tail.h"
#include "graph/signature.h"
#include "imaging/image_reader.h"
#include "imaging/nifti_header.h"
#include "imaging/page_layout.h"
#include "io/stored_tensor.h"
#include "model_loader/files.h"
#include "model_loader/model_loader.h"
#include "repository/config/image_config_file.h"
#include "repository/config/model_config.h"
#include "repository/config/text_file.h"
#include "runtime/run.h"
#include "runtime/selftest.h"
#include "tests/fuzz/targets.h"
#include "tests/support/operator_cases.h"

namespace convserve::test {
namespace {

// Larger tensors would find nothing more, and would slow the search.
constexpr int64_t kMostElements = 1 << 14;

bool is_small(const TensorType& type) { return element_count(type.shape) <= kMostElements; }

Tensor evaluate_small(const Op& op, const std::vector<const Tensor*>& inputs, TensorType output) {
  if (!is_small(output)) fail(Code::ResourceExhausted, "too large to fuzz");
  return reference::evaluate(op, inputs, std::move(output));
}

std::vector<std::string> model_seeds() {
  std::vector<std::string> seeds;
  for (const auto* cases : {&operator_cases(), &tail_cases()}) {
    for (const OperatorCase& test_case : *cases) {
      std::string bytes = test_case.model.serialize(/*fixes_sizes=*/true);
      if (bytes.size() < 4096) seeds.push_back(std::move(bytes));
    }
  }
  return seeds;
}

// Loads it, plans it whole and split, and runs the plans that are quick.
void read_model(const std::string& bytes) {
  static const std::unique_ptr<Device> first = make_device("cpu", 16 << 20);
  static const std::unique_ptr<Device> second = make_device("cpu", 16 << 20);
  Graph graph = import_model(bytes, {"/nonexistent"});
  optimize(graph, evaluate_small);
  const std::optional<Graph> tail = cut_tail(graph);
  infer_signature(graph, evaluate_small);

  const std::vector<bool> decides_shape = shape_deciding_inputs(graph);
  std::vector<BoundInput> bound;
  std::vector<Tensor> values;
  for (const Port& port : graph.inputs) {
    TensorType type{port.dtype, port.shape.value_or(Shape{})};
    std::ranges::replace(type.shape, kDynamic, 3);
    if (is_small(type)) values.push_back(random_tensor(type, 0));
    const bool needs_value = decides_shape[bound.size()];
    if (needs_value && !is_small(type)) return;
    bound.push_back({type, needs_value ? std::optional(values.back()) : std::nullopt});
  }
  const Graph resolved = specialize(graph, bound, evaluate_small);
  const bool is_quick =
      values.size() == bound.size() && std::ranges::all_of(resolved.nodes, is_small, &Node::type);
  for (const std::vector<Device*>& devices :
       {std::vector{first.get()}, {first.get(), second.get()}}) {
    const auto plan = std::make_shared<const Plan>(make_plan(graph, bound, devices));
    if (!is_quick) continue;
    const std::vector<Tensor> results = run_to_end(plan, values);
    if (tail) evaluate_graph(*tail, results, evaluate_small);
  }
}

std::vector<std::string> config_seeds() {
  std::vector<std::string> seeds = {
      "\xef\xbb\xbf"
      "caf\xc3\xa9\r\ndog\r\n",
      std::string("\xff\xfe"
                  "a\0\n\0",
                  6)};
  for (const char* name : {"config.pbtxt", "image.pbtxt"}) {
    std::string content =
        read_file(std::filesystem::path(SOURCE_FOLDER) / "config" / name, 1 << 16);
    for (size_t start = 0; (start = content.find('#')) != std::string::npos;) {
      content.erase(start, content.find('\n', start) - start);
    }
    seeds.push_back(content);
  }
  return seeds;
}

// Accepted if it is either kind of config.
void read_config(const std::string& bytes) {
  static const TemporaryFolder folder;
  const std::filesystem::path file = folder.write("config.pbtxt", bytes);
  read_labels(file);
  try {
    read_model_config(file);
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    read_image_config(file);
  }
}

std::vector<std::string> npy_seeds() {
  std::vector<std::string> seeds;
  for (const Tensor& tensor : {counting({}), counting({2, 3}), integers({}),
                               counting({1, 1, 2, 2}).converted(DType::UInt16)}) {
    seeds.push_back(npy_header(tensor.type()) + std::string(tensor.bytes()));
    std::string& other =
        seeds.emplace_back(npy_header(tensor.type()) + std::string(tensor.bytes()));
    other.replace(other.find("False"), 5, " True");
    other[other.find('<')] = '>';
  }
  return seeds;
}

void read_npy(const std::string& bytes) {
  const std::shared_ptr<ByteBuffer> file = bytes_of(std::string_view(bytes));
  if (!is_npy(*file)) reject("it is not a .npy file");
  if (const WireTensor tensor = open_npy("x", file); !tensor.stream) tensor.tensor().reals();
}

std::vector<std::string> stack_seeds() {
  const Tensor voxels = counting({2, 2, 3, 4});
  return {NiftiHeader{.sizes = {4, 3, 2, 1, 2}}.serialise() + std::string(voxels.bytes()),
          describe_pages({2, 3, true}, {.size = {1, 1, 2}}, {DType::UInt8, {4, 4, 1}}),
          "ImageJ=1.54\nimages=12\nchannels=2\nslices=3\nframes=2\nunit=um\nspacing=2\n",
          R"({"shape": [2, 3, 4, 4], "axes": "CZYX"})"};
}

// A NIfTI file, or a TIFF's description.
void read_stack(const std::string& bytes) {
  if (!NiftiHeader::starts(bytes)) {
    PageLayout::of(bytes, {4, 4}, 1, {1, 1});
    return;
  }
  ImageReader reader(bytes_of(std::string_view(bytes)), {.limit = {1 << 20}}, {});
  reader.go_to_plane(reader.planes() - 1);
  reader.read(reader.size().height);
}

}  // namespace

bool FuzzTarget::accepts(const std::string& bytes) const {
  try {
    read(bytes);
    return true;
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    return false;
  }
}

FuzzTarget model_target() { return {"model", model_seeds, read_model}; }
FuzzTarget config_target() { return {"config", config_seeds, read_config}; }
FuzzTarget npy_target() { return {"npy", npy_seeds, read_npy}; }
FuzzTarget stack_target() { return {"stack", stack_seeds, read_stack}; }

}  // namespace convserve::test
