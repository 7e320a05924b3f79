#include <unistd.h>

#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/endpoint.h"
#include "cli/job_results.h"
#include "cli/table.h"
#include "imaging/image_file.h"

namespace convserve {
namespace {

constexpr int64_t kDefaultTopK = 5;

OutputRequest request_for(const TensorFile& output, const InferOptions& options) {
  OutputRequest request{.name = output.tensor,
                        .threshold = options.threshold,
                        .quality = options.quality,
                        .bit_depth = options.bit_depth,
                        .pyramid = options.pyramid,
                        .keep_location = options.keep_location,
                        .palette = options.palette};
  if (options.argmax) request.argmax = true;
  if (output.path.empty()) {
    request.classification = options.top_k.value_or(kDefaultTopK);
  } else if (format_of(output.path) != "npy") {
    request.encoding = format_of(output.path);
  }
  return request;
}

// Each entry is "score:index" or "score:index:label".
void print_classes(const WireTensor& output, const std::string& heading) {
  std::vector<std::vector<std::string>> rows;
  int64_t printed = 0;
  for (const std::string_view entry : output.strings()) {
    if (printed > 0 && printed % output.shape.back() == 0) rows.emplace_back();
    ++printed;
    const size_t first = entry.find(':');
    const size_t second = entry.find(':', first + 1);
    rows.push_back({std::string(entry.substr(0, first)),
                    std::string(entry.substr(first + 1, second - first - 1)),
                    second == std::string_view::npos ? "" : std::string(entry.substr(second + 1))});
  }
  std::cout << heading << format_table(rows, ">><");
}

// A server is sent the file alone, and would give a result without its place or its holes.
void warn_of_sidecars(const WireTensor& input) {
  if (input.datatype != kBytesDatatype) return;
  const std::vector<std::string> sidecars = ImageFile::of(input.stream).sidecars();
  if (sidecars.empty()) return;
  std::cerr << printable(
                   text("warning: the server is not sent {}; run without --url, or put all in "
                        "one file with gdal_translate",
                        join(sidecars)))
            << '\n';
}

// Returns whether it wrote a mask.
bool run_job(Endpoint& endpoint, const FileJob& job, const InferOptions& options,
             bool is_only_job) {
  Request request{.level = options.image.level, .region = options.image.region};
  for (const TensorFile& input : job.inputs) {
    request.inputs.push_back(open_input(input));
    if (!options.server.url.empty()) warn_of_sidecars(request.inputs.back());
  }
  for (const TensorFile& output : job.outputs)
    request.outputs.push_back(request_for(output, options));
  const auto results = std::make_shared<JobResults>(job);
  request.transfer = results;
  // The engine may hold the results a moment longer, but they must be cleared away now.
  const std::shared_ptr<void> closer(nullptr, [&](void*) { results->close(); });
  endpoint.infer(std::move(request));
  results->commit();

  const std::string input = job.inputs.front().path.string();
  const bool needs_heading = !is_only_job || job.outputs.size() > 1;
  for (size_t i = 0; i < job.outputs.size(); ++i) {
    if (!job.outputs[i].path.empty()) continue;
    print_classes(results->classes(i),
                  needs_heading ? printable(input + ": " + job.outputs[i].tensor) + "\n" : "");
  }
  return results->has_mask_file();
}

std::unique_ptr<Endpoint> open_endpoint(const InferOptions& options, EngineOptions engine_options) {
  if (!options.server.url.empty()) return open_remote(options.server, options.model);
  ModelSource source = source_at(options.model);
  if (!options.image.config.empty()) source.given_image_config = options.image.config;
  if (!options.labels.empty()) source.labels = options.labels;
  engine_options.warms_up = false;
  return open_local(source, engine_options);
}

}  // namespace

int infer(const InferOptions& options, const EngineOptions& engine_options) {
  const std::unique_ptr<Endpoint> endpoint = open_endpoint(options, engine_options);
  const std::vector<FileJob> jobs = plan_jobs(options, endpoint->inputs, endpoint->outputs);
  int exit_status = 0;
  bool has_written_a_mask = false;
  for (const FileJob& job : jobs) {
    try {
      has_written_a_mask |= run_job(*endpoint, job, options, jobs.size() == 1);
    } catch (const Error& error) {
      std::cerr << "error: " << printable(error.within(job.inputs.front().path.string()).what())
                << '\n';
      exit_status = 1;
    }
  }
  if (has_written_a_mask && !options.palette && isatty(STDERR_FILENO) != 0) {
    std::cerr << "A mask holds class numbers, so it looks black in a viewer. Add --palette to give "
                 "them colours.\n";
  }
  return exit_status;
}

}  // namespace convserve
