#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <iostream>

#include "cli/commands.h"
#include "cli/endpoint.h"
#include "cli/jobs.h"
#include "cli/npy.h"
#include "cli/table.h"
#include "graph/text.h"
#include "model_loader/files.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultTopK = 5;

WireTensor read_input(const TensorFile& input) {
  std::vector<std::string> files(1);
  files[0] = read_file(input.path, INT64_MAX);
  if (is_npy(files[0])) return WireTensor::of(input.tensor, parse_npy(files[0]));
  return WireTensor::of_strings(input.tensor, {1}, files);
}

OutputRequest request_for(const TensorFile& output, const InferOptions& options) {
  OutputRequest request{
      .name = output.tensor, .threshold = options.threshold, .quality = options.quality};
  if (options.argmax) request.argmax = true;
  if (output.path.empty()) {
    request.classification = options.top_k.value_or(kDefaultTopK);
  } else if (format_of(output.path) != "npy") {
    request.encoding = format_of(output.path);
  }
  return request;
}

// Through a temporary name, so that a failure leaves no partial file and spoils no older one.
void write_file(const fs::path& path, std::string_view header, std::string_view body) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  const fs::path partial = path.string() + text(".{}.partial", getpid());
  std::ofstream stream(partial, std::ios::binary);
  stream << header << body;
  stream.close();
  if (!error && !stream) error.assign(errno, std::generic_category());
  if (!error) fs::rename(partial, path, error);
  if (!error) return;
  const std::string reason = error.message();
  fs::remove(partial, error);
  fail(Code::Unavailable, "cannot write {}: {}", in_quotes(path.string()), reason);
}

void write_output(const WireTensor& output, const fs::path& path) {
  if (output.datatype != kBytesDatatype) {
    write_file(path, npy_header(output.tensor().type()), output.bytes);
    return;
  }
  const std::vector<std::string_view> files = output.strings();
  if (files.size() != 1) {
    reject("the result is a batch of {} images, which {} cannot hold; write .npy", files.size(),
           in_quotes(path.string()));
  }
  write_file(path, "", files[0]);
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

void run_job(Endpoint& endpoint, const Job& job, const InferOptions& options, bool is_only_job) {
  Request request;
  for (const TensorFile& input : job.inputs) request.inputs.push_back(read_input(input));
  for (const TensorFile& output : job.outputs)
    request.outputs.push_back(request_for(output, options));
  const Response response = endpoint.infer(std::move(request));

  const std::string input = job.inputs.front().path.string();
  const auto steps = response.parameters.find("preprocessing");
  std::cerr << input << ": "
            << (steps == response.parameters.end() ? "no preprocessing"
                                                   : std::get<std::string>(steps->second))
            << '\n';
  for (size_t i = 0; i < job.outputs.size(); ++i) {
    const TensorFile& output = job.outputs[i];
    if (output.path.empty()) {
      const bool needs_heading = !is_only_job || job.outputs.size() > 1;
      print_classes(response.outputs.at(i),
                    needs_heading ? text("{}: {}\n", input, output.tensor) : "");
    } else {
      write_output(response.outputs.at(i), output.path);
    }
  }
}

std::unique_ptr<Endpoint> open_endpoint(const InferOptions& options,
                                        const EngineOptions& engine_options) {
  if (!options.url.empty()) return open_remote(options.url, options.model);
  ModelSource source = source_at(options.model);
  if (!options.image_config.empty()) source.image_config = options.image_config;
  if (!options.labels.empty()) source.labels = options.labels;
  return open_local(source, engine_options);
}

}  // namespace

int infer(const InferOptions& options, const EngineOptions& engine_options) {
  const std::unique_ptr<Endpoint> endpoint = open_endpoint(options, engine_options);
  const std::vector<Job> jobs = plan_jobs(options, endpoint->inputs, endpoint->outputs);
  int exit_status = 0;
  for (const Job& job : jobs) {
    try {
      run_job(*endpoint, job, options, jobs.size() == 1);
    } catch (const Error& error) {
      std::cerr << "error: " << job.inputs.front().path.string() << ": " << error.what() << '\n';
      exit_status = 1;
    }
  }
  return exit_status;
}

}  // namespace convserve
