#include "cli/run_job.h"

#include "base/text.h"
#include "engine/input_file.h"
#include "imaging/image_file.h"
#include "imaging/overlay.h"

namespace convserve {
namespace {

OutputRequest request_for(const JobOutput& output, const InferOptions& options) {
  if (output.kind == JobOutput::Kind::Objects) {
    OutputRequest objects{.name = output.tensor, .threshold = options.threshold};
    if (format_of(output.path) == "geojson") objects.encoding = "geojson";
    return objects;
  }
  OutputRequest request{.name = output.tensor,
                        .threshold = options.threshold,
                        .quality = options.quality,
                        .bit_depth = options.bit_depth,
                        .pyramid = options.pyramid,
                        .keep_location = options.keep_location,
                        .palette = options.palette};
  if (options.argmax) request.argmax = true;
  if (output.kind == JobOutput::Kind::Classes) {
    request.classification = options.top_k.value_or(kDefaultTopK);
  } else if (output.path.empty()) {
    request.encoding = "png";
  } else if (format_of(output.path) != "npy") {
    request.encoding = format_of(output.path);
  }
  if (request.encoding == "zarr" && options.zarr_format == 2) request.encoding = "zarr2";
  return request;
}

// A server is sent the file alone, and would give a result without its place or its holes.
void check_for_server(const WireTensor& input, const JobResults::Listener& listener) {
  if (input.datatype != kBytesDatatype) return;
  const ImageFile file = ImageFile::of(input.stream);
  if (file.open_in_store)
    reject("a Zarr store is many files, so it cannot be sent to a server; run without --url");
  const std::vector<std::string> sidecars = file.sidecars();
  if (sidecars.empty()) return;
  listener.say(
      text("warning: the server is not sent {}; run without --url, or put all in one file "
           "with gdal_translate",
           join(sidecars)));
}

Overlay overlay_for(const JobReport& report, const JobResults& results) {
  Overlay overlay;
  if (report.contains("objects")) {
    for (const JobReport& object : report["objects"]) {
      // A stack has a list for each plane, and is refused when it is opened.
      if (object.is_array()) break;
      const JobReport& label = object["label"];
      overlay.boxes.push_back(
          {object["box"], object["index"],
           text("{} {:.2f}", label.is_null() ? object["index"].dump() : label.get<std::string>(),
                object["score"].get<double>())});
    }
    return overlay;
  }
  const JobResults::Result* mask = results.mask();
  if (mask == nullptr) reject("--overlay needs a mask; add --argmax or --threshold");
  return {.mask = mask->bytes,
          .mask_mapping = mask->header.mapping,
          .mask_labels = mask->header.labels};
}

void write_overlay(const FileJob& job, const InferOptions& options, const Overlay& overlay,
                   std::optional<int64_t> page, const ResultFile& file) {
  const DecodeOptions decoding{.limit = {options.max_image_pixels, /*is_streamed=*/true},
                               .level = options.image.level,
                               .reads_crs = format_of(job.overlay) == "tiff",
                               .page = page};
  ImageFormat format{.encoding = parse_encoding(format_of(job.overlay))};
  format.quality = static_cast<int>(options.quality.value_or(format.quality));
  draw_overlay(open_input("", job.inputs.front().path).stream, decoding, overlay, format,
               [&](int64_t offset, std::string_view bytes) {
                 file.bytes()->write(offset, std::as_bytes(std::span(bytes)));
               });
}

void add_output(const JobOutput& output, const JobResults::Result& result, bool has_several,
                bool is_reported, JobOutcome& outcome) {
  JobReport& report = outcome.report;
  if (!output.path.empty()) report["outputs"][output.tensor] = output.path.string();
  if (output.kind == JobOutput::Kind::File) return;
  const bool are_objects = output.kind == JobOutput::Kind::Objects;
  if (!output.path.empty()) {
    result.bytes->write(0, std::as_bytes(std::span<const char>(objects_document(result.strings))));
    if (!is_reported || format_of(output.path) == "geojson") return;
  }
  const JobReport found = are_objects ? read_objects(result.strings) : read_classes(result.strings);
  if (are_objects) {
    report["objects"] = found;
  } else {
    (has_several ? report["classes"][output.tensor] : report["classes"]) = found;
  }
  if (output.path.empty()) outcome.tables.emplace_back(output.tensor, as_table(found));
}

}  // namespace

JobOutcome run_job(Endpoint& endpoint, const FileJob& job, const InferOptions& options,
                   const JobResults::Listener& listener) {
  Request request{.level = options.image.level, .region = options.image.region};
  for (const TensorFile& input : job.inputs) {
    request.inputs.push_back(open_input(input.tensor, input.path));
    if (!options.server.url.empty()) check_for_server(request.inputs.back(), listener);
  }
  std::optional<ResultFile> overlay;
  if (!job.overlay.empty()) {
    if (request.inputs.front().datatype != kBytesDatatype)
      reject("--overlay needs a picture, not a tensor");
    overlay.emplace(job.overlay);
  }
  for (const JobOutput& output : job.outputs)
    request.outputs.push_back(request_for(output, options));
  const auto results = std::make_shared<JobResults>(job, listener);
  request.transfer = results;
  // The engine may hold the results a moment longer, but they must be cleared away now.
  const std::shared_ptr<void> closer(nullptr, [&](void*) { results->close(); });
  endpoint.infer(std::move(request));

  JobOutcome outcome{.report = {{"input", job.inputs.front().path.string()}}};
  for (size_t i = 0; i < job.outputs.size(); ++i) {
    add_output(job.outputs[i], results->result(i), job.outputs.size() > 1, options.json || overlay,
               outcome);
  }
  for (const auto& [name, value] : results->mapping()) outcome.report["mapping"][name] = value;
  if (overlay) {
    write_overlay(job, options, overlay_for(outcome.report, *results), results->page(), *overlay);
    outcome.report["outputs"]["overlay"] = job.overlay.string();
    overlay->commit();
  }
  results->commit();
  outcome.has_written_a_mask = !overlay && results->mask() != nullptr;
  return outcome;
}

}  // namespace convserve
