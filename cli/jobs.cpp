#include "cli/jobs.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "cli/npy.h"
#include "imaging/formats.h"
#include "io/file_bytes.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

std::string names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(in_quotes(port.name));
  return join(names);
}

// None unless every argument is NAME=PATH for one of the ports.
std::optional<std::vector<TensorFile>> as_named(const std::vector<std::string>& arguments,
                                                const std::vector<Port>& ports) {
  std::vector<TensorFile> files;
  for (const std::string& argument : arguments) {
    const auto port = std::ranges::find_if(
        ports, [&](const Port& p) { return argument.starts_with(p.name + "="); });
    if (port == ports.end()) return std::nullopt;
    files.push_back({port->name, argument.substr(port->name.size() + 1)});
  }
  return files;
}

bool holds_scores(const Port& output) {
  const Shape shape = output.shape.value_or(Shape{});
  return !shape.empty() &&
         (shape.size() <= 2 ||
          std::all_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size == 1; }));
}

// Whoever opens a file that cannot be read says so.
bool is_tiff_file(const fs::path& path) {
  try {
    return is_tiff(*FileBytes::open(path));
  } catch (const Error&) {
    return false;
  }
}

// Without a channel axis, as a depth map or a mask may be. A detector's table has three axes too,
// but not the image's sizes.
bool is_a_plane(const Port& output, const Port& input) {
  const Shape shape = output.shape.value_or(Shape{});
  const std::optional<ImageInput> image = ImageInput::of(input, {});
  return shape.size() == 3 && image && image->size == ImageSize{shape[1], shape[2]};
}

// A TIFF's result is a TIFF, since no other format holds its coordinates and its no-data value.
std::string default_extension(const fs::path& file, const Port& input, const Port& output,
                              bool is_only_output) {
  const bool has_four_axes = output.shape.value_or(Shape{}).size() == 4;
  if (format_of(file) == "npy" || holds_scores(output)) return "npy";
  const bool is_image = has_four_axes || (is_only_output && is_a_plane(output, input));
  if (is_image && is_tiff_file(file)) return "tif";
  return has_four_axes ? "png" : "npy";
}

fs::path name_in_folder(const InferOptions& options, const FileJob& job,
                        const std::vector<Port>& inputs, const Port& output, bool is_only_output) {
  const TensorFile& first = job.inputs.front();
  const Port& input = *std::ranges::find(inputs, first.tensor, &Port::name);
  std::string name = first.path.stem().string();
  if (!is_only_output) name += "." + output.name;
  std::ranges::replace(name, '/', '_');
  return name + "." +
         (options.format.empty() ? default_extension(first.path, input, output, is_only_output)
                                 : options.format);
}

std::vector<TensorFile> outputs_for(const InferOptions& options, const FileJob& job,
                                    bool is_only_job, const std::vector<Port>& inputs,
                                    const std::vector<Port>& ports) {
  std::vector<TensorFile> files;
  if (options.outputs.empty()) {
    const bool wants_mask = options.argmax || options.threshold;
    if (wants_mask || (!options.top_k && !std::ranges::all_of(ports, holds_scores))) {
      throw UsageError("give -o OUTPUT for the result, or --top-k N to print the best classes");
    }
    for (const Port& port : ports) files.push_back({.tensor = port.name});
    return files;
  }
  if (options.top_k) throw UsageError("--top-k prints its result, so it takes no -o");
  if (const auto named = as_named(options.outputs, ports); named && is_only_job) return *named;

  const fs::path target = options.outputs.front();
  const bool is_folder = format_of(target).empty() &&
                         (!is_only_job || !target.has_extension() || fs::is_directory(target));
  if (options.outputs.size() > 1 || (!is_folder && (!is_only_job || ports.size() > 1))) {
    throw UsageError(is_only_job ? "give -o FOLDER, or -o NAME=PATH for some of the outputs " +
                                       names_of(ports)
                                 : "with several inputs, -o must name one folder");
  }
  for (const Port& port : ports) {
    files.push_back({port.name, is_folder ? target / name_in_folder(options, job, inputs, port,
                                                                    ports.size() == 1)
                                          : target});
  }
  return files;
}

void require_safe_outputs(const std::vector<FileJob>& jobs) {
  std::set<fs::path> taken;
  for (const FileJob& job : jobs) {
    for (const TensorFile& input : job.inputs)
      taken.insert(fs::weakly_canonical(fs::absolute(input.path)));
  }
  for (const FileJob& job : jobs) {
    for (const TensorFile& output : job.outputs) {
      if (output.path.empty()) continue;
      const std::string name = in_quotes(output.path.string());
      if (format_of(output.path).empty())
        throw UsageError(name + " must end in .png, .jpg, .tif or .npy");
      if (!taken.insert(fs::weakly_canonical(fs::absolute(output.path))).second) {
        throw UsageError(name + " would overwrite an input or another result");
      }
    }
  }
}

}  // namespace

std::string format_of(const fs::path& file) {
  static const std::map<std::string, std::string> formats = {{".png", "png"},   {".jpg", "jpeg"},
                                                             {".jpeg", "jpeg"}, {".tif", "tiff"},
                                                             {".tiff", "tiff"}, {".npy", "npy"}};
  std::string extension = file.extension().string();
  for (char& character : extension)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return formats.contains(extension) ? formats.at(extension) : "";
}

std::vector<FileJob> plan_jobs(const InferOptions& options, const std::vector<Port>& inputs,
                               const std::vector<Port>& outputs) {
  std::vector<FileJob> jobs = jobs_for_inputs(options.inputs, inputs);
  for (FileJob& job : jobs)
    job.outputs = outputs_for(options, job, jobs.size() == 1, inputs, outputs);
  require_safe_outputs(jobs);
  return jobs;
}

WireTensor open_input(const TensorFile& input) {
  const std::shared_ptr<ByteBuffer> file = FileBytes::open(input.path);
  if (is_npy(*file)) return open_npy(input.tensor, file);
  return {
      .name = input.tensor, .datatype = std::string(kBytesDatatype), .shape = {1}, .stream = file};
}

std::vector<FileJob> jobs_for_inputs(const std::vector<std::string>& arguments,
                                     const std::vector<Port>& ports) {
  if (const auto named = as_named(arguments, ports)) return {{.inputs = *named}};
  if (ports.size() != 1)
    throw UsageError("give NAME=PATH for each of the inputs " + names_of(ports));
  std::vector<FileJob> jobs;
  jobs.reserve(arguments.size());
  for (const std::string& argument : arguments)
    jobs.push_back({.inputs = {{ports[0].name, argument}}});
  return jobs;
}

}  // namespace convserve
