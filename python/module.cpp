#include "base/host.h"
#include "base/text.h"
#include "engine/block_survey.h"
#include "imaging/image_file.h"
#include "python/call.h"
#include "python/conversions.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

std::shared_ptr<Engine> open_engine(const std::string& devices, std::optional<int> threads,
                                    const std::string& precision,
                                    std::optional<int64_t> memory_limit, int64_t max_image_pixels,
                                    const std::string& spill_dir) {
  if (threads.value_or(1) < 1 || threads.value_or(1) > 1024)
    reject("threads must be from 1 to 1024");
  if (memory_limit.value_or(1) < 1 || max_image_pixels < 1) reject("a limit must be positive");
  if (!std::ranges::contains(std::array{"fp32", "tf32", "fp16", "bf16"}, precision))
    reject("the precision must be fp32, tf32, fp16 or bf16, not {}", in_quotes(precision));
  // The caller is the only client, so no queue needs guarding, and its results are its own memory.
  return std::make_shared<Engine>(
      EngineOptions{.device = {.devices = devices,
                               .threads = threads,
                               .memory_limit = memory_limit,
                               .precision = precision},
                    .max_queue_size = INT32_MAX,
                    .max_queue_bytes = HostResources::detect().memory_bytes,
                    .max_image_pixels = max_image_pixels,
                    .spill_folder = spill_dir,
                    .warms_up = false});
}

void load_session(Session* session, const std::shared_ptr<Engine>& engine, const fs::path& path,
                  const std::optional<fs::path>& image_config,
                  const std::optional<fs::path>& labels) {
  ModelSource source = source_at(path);
  source.given_image_config = image_config;
  if (labels) source.labels = labels;
  new (session) Session(engine, source);
}

nb::list describe(const std::vector<ServedTensor>& tensors, const ModelNotes& notes) {
  nb::list ports;
  for (const ServedTensor& tensor : tensors) {
    const auto names = notes.axis_names.find(tensor.port.name);
    ports.append(nb::make_tuple(
        tensor.port.name, name_of(tensor.port.dtype), tensor.shape,
        names != notes.axis_names.end() ? names->second : std::vector<std::string>{}));
  }
  return ports;
}

nb::dict describe_notes(const Session& session) {
  const ModelNotes& notes = session.model().notes;
  nb::dict described;
  nb::dict custom;
  for (const auto& [key, value] : notes.metadata) custom[nb::cast(as_utf8(key))] = as_utf8(value);
  described["custom_metadata_map"] = custom;
  described["producer_name"] = as_utf8(notes.producer);
  described["domain"] = as_utf8(notes.domain);
  described["description"] = as_utf8(notes.description);
  described["graph_name"] = as_utf8(notes.graph_name);
  described["graph_description"] = as_utf8(notes.graph_description);
  described["version"] = notes.version;
  return described;
}

// Waits a moment without the interpreter's lock, and then lets Python handle Ctrl-C.
std::optional<Call::Event> poll(Call& call) {
  std::optional<Call::Event> event = [&] {
    const nb::gil_scoped_release unlocked;
    return call.next(std::chrono::milliseconds(50));
  }();
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (const Reply* reply = event ? std::get_if<Reply>(&*event) : nullptr;
      reply != nullptr && !*reply)
    throw Error(reply->error());
  return event;
}

nb::list run(const Session& session, const std::vector<std::string>& outputs,
             const std::vector<std::pair<std::string, Array>>& inputs) {
  Request request;
  for (const auto& [name, array] : inputs) request.inputs.push_back(wire_tensor_of(name, array));
  for (const std::string& name : outputs) request.outputs.push_back({.name = name});
  Call call = [&] {
    const nb::gil_scoped_release unlocked;
    return Call(session, std::move(request), /*streams=*/false);
  }();
  for (;;) {
    const std::optional<Call::Event> event = poll(call);
    if (!event) continue;
    nb::list results;
    for (const WireTensor& output : std::get<Reply>(*event)->outputs)
      results.append(array_of(output.tensor()));
    return results;
  }
}

nb::object describe_event(const Call::Event& event) {
  if (const auto* chunk = std::get_if<Call::Chunk>(&event))
    return nb::make_tuple("chunk", chunk->index, chunk->offset,
                          nb::bytes(chunk->bytes.data(), chunk->bytes.size()));
  if (const auto* opened = std::get_if<Call::Opened>(&event)) {
    const OutputHeader& header = opened->header;
    return nb::make_tuple("output", opened->index, header.name, header.datatype, header.shape,
                          header.order, header.is_file);
  }
  if (const auto* progress = std::get_if<Call::Progress>(&event))
    return nb::make_tuple("progress", progress->done);
  const auto* accepted = std::get_if<Call::Accepted>(&event);
  if (accepted == nullptr) return nb::make_tuple("done");
  std::map<std::string, double> mapping;
  std::string preprocessing;
  for (const auto& [key, value] : accepted->response.parameters) {
    if (const auto* number = std::get_if<double>(&value)) mapping[key] = *number;
    if (key == "preprocessing") preprocessing = std::get<std::string>(value);
  }
  return nb::make_tuple("accepted", accepted->response.version, preprocessing, mapping);
}

void raise_ours(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("convserve.errors").attr("Error");
    PyErr_SetObject(type.ptr(), type(name_of(error.code()), as_utf8(error.what())).ptr());
  }
}

void bind_session(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("devices",
           [](const Engine& engine) {
             std::vector<std::string> names;
             for (const Device* device : engine.devices().all()) names.push_back(device->name());
             return names;
           })
      .def("why_no_gpu", [](const Engine& engine) { return engine.devices().why_no_gpu(); });
  module.def("open_engine", open_engine, "devices"_a, "threads"_a.none(), "precision"_a,
             "memory_limit"_a.none(), "max_image_pixels"_a, "spill_dir"_a, Unlocked());
  nb::class_<Session>(module, "Session")
      .def("__init__", load_session, "engine"_a, "path"_a, "image_config"_a.none(),
           "labels"_a.none(), Unlocked())
      .def("inputs",
           [](const Session& self) {
             return describe(self.model().served.inputs, self.model().notes);
           })
      .def("outputs",
           [](const Session& self) {
             return describe(self.model().served.outputs, self.model().notes);
           })
      .def("notes", describe_notes)
      .def("run", run)
      .def("compute_seconds", [](const Session& self) {
        return self.engine()
            .repository()
            .find(self.key(), "")
            .metrics->statistics()
            .stages[std::to_underlying(Stage::Compute)];
      });
}

void bind_call(nb::module_& module) {
  nb::class_<Call>(module, "Call")
      .def(
          "__init__",
          [](Call* call, const Session& session, const nb::dict& start) {
            new (call) Call(session, request_of(start), /*streams=*/true);
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("poll", [](Call& call) { return poll(call).transform(describe_event); })
      .def("cancel", &Call::cancel, Unlocked());
}

void bind_survey(nb::module_& module) {
  module.def("survey", [](const Session& session, const nb::dict& start, int64_t max_image_pixels) {
    Request request = request_of(start);
    const nb::gil_scoped_release unlocked;
    return BlockSurvey::of(session.model(), std::move(request), max_image_pixels,
                           session.engine().spill_folder());
  });
  module.def("stamp", [](const fs::path& model) {
    const ModelSource source = source_at(model);
    const std::string stamp =
        source.current_stamp() +
        (source.image_config ? read_file(*source.image_config, INT32_MAX) : "");
    return nb::bytes(stamp.data(), stamp.size());
  });
  module.def("sidecars", [](const fs::path& image) {
    return ImageFile::of(FileBytes::open(image)).sidecars();
  });
  nb::class_<BlockSurvey>(module, "Survey")
      .def("output", &BlockSurvey::output)
      .def("size",
           [](const BlockSurvey& self) { return std::pair{self.size().height, self.size().width}; })
      .def("rounds",
           [](const BlockSurvey& self) {
             std::vector<std::pair<int64_t, int64_t>> sizes;
             for (const Box& round : self.rounds())
               sizes.emplace_back(round[0].size(), round[1].size());
             return sizes;
           })
      .def("merge", [](const BlockSurvey& self, size_t round,
                       const std::vector<std::pair<Part, Array>>& partials) {
        std::vector<std::pair<Box, Tensor>> parts;
        parts.reserve(partials.size());
        for (const auto& [part, sums] : partials) parts.emplace_back(box_of(part), tensor_of(sums));
        return array_of(self.merge(round, parts));
      });
}

}  // namespace
}  // namespace convserve

NB_MODULE(_native, module) {
  // Engines live as long as the process, since their threads cannot be joined after a fork.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(convserve::raise_ours);
  convserve::bind_session(module);
  convserve::bind_call(module);
  convserve::bind_survey(module);
}
