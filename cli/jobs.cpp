#include "cli/jobs.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "cli/input_folder.h"
#include "engine/listings.h"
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

std::string extension_for(const std::string& format) {
  if (format == "nifti") return "nii";
  return format == "nifti_gz" ? "nii.gz" : format;
}

// A shell completes a Zarr store's name with a slash.
fs::path without_slash(const fs::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

fs::path stem_of(const fs::path& file) {
  return format_of(file) == "nifti_gz" ? file.stem().stem() : without_slash(file).stem();
}

// Whoever opens a file that cannot be read says so.
std::string extension_to_suit(const fs::path& path) {
  if (zarr_document_in(path)) return "zarr";
  try {
    const std::string encoding = encoding_to_suit(*FileBytes::open(path));
    return encoding == "tiff" ? "tif" : extension_for(encoding);
  } catch (const Error&) {
    return "png";
  }
}

// Without a channel axis, as a depth map or a mask may be. A detector's table has three axes too,
// but not the image's sizes.
bool is_a_plane(const Port& output, const Port& input) {
  const Shape shape = output.shape.value_or(Shape{});
  const std::optional<ImageInput> image = ImageInput::of(input, {});
  return shape.size() == 3 && image && image->size == ImageSize{shape[1], shape[2]};
}

std::string default_extension(const fs::path& file, const Port& input, const Port& output,
                              bool is_only_output) {
  const size_t rank = output.shape.value_or(Shape{}).size();
  if (format_of(file) == "npy" || holds_scores(output)) return "npy";
  const bool is_volume = rank == 5 && input.shape.value_or(Shape{}).size() == 5;
  const bool is_image = rank == 4 || is_volume || (is_only_output && is_a_plane(output, input));
  const std::string suited = extension_to_suit(file);
  return (is_image && suited != "png") || rank == 4 ? suited : "npy";
}

fs::path name_in_folder(const InferOptions& options, const FileJob& job,
                        const std::vector<Port>& inputs, const Port& output, bool is_only_output) {
  const TensorFile& first = job.inputs.front();
  const Port& input = *std::ranges::find(inputs, first.tensor, &Port::name);
  std::string name = job.stem;
  if (!is_only_output) name += "." + output.name;
  std::ranges::replace(name, '/', '_');
  return name + "." +
         (options.format.empty() ? default_extension(first.path, input, output, is_only_output)
                                 : extension_for(options.format));
}

bool names_a_picture(const fs::path& path) {
  return std::ranges::contains(std::array{"png", "jpeg", "tiff"}, format_of(path));
}

// A job's outputs, from the arguments.
class OutputPlanner {
 public:
  OutputPlanner(const InferOptions& options, const Endpoint& model, bool is_only_job)
      : options_(options), model_(model), is_only_job_(is_only_job) {}

  void plan(FileJob& job) const {
    job.outputs = options_.outputs.empty() ? without_files() : in_files(job);
    if (options_.overlay.empty()) return;
    const fs::path target = options_.overlay;
    if (!is_folder(target) && !is_only_job_)
      throw UsageError("with several inputs, --overlay must name a folder");
    const std::string extension = format_of(job.inputs.front().path) == "jpeg" ? "jpg" : "png";
    job.overlay = is_folder(target) ? target / text("{}.overlay.{}", job.stem, extension) : target;
    if (std::ranges::contains(job.outputs, "geojson",
                              [](const JobOutput& output) { return format_of(output.path); }))
      throw UsageError("--overlay draws objects in pixels, so it goes with .json and not .geojson");
    if (std::ranges::contains(job.outputs, Kind::Objects, &JobOutput::kind)) return;
    if (model_.finds_objects && !options_.argmax) {
      job.outputs.push_back({Kind::Objects, std::string(kObjectsOutput)});
    } else if (std::ranges::none_of(job.outputs, [](const JobOutput& output) {
                 return output.kind == Kind::File &&
                        (output.path.empty() || names_a_picture(output.path));
               })) {
      throw UsageError(
          "--overlay draws objects or a mask; if the mask is written too, it must be a .png or "
          ".tif");
    }
  }

 private:
  using Kind = JobOutput::Kind;

  bool is_folder(const fs::path& target) const {
    return format_of(target).empty() &&
           (!is_only_job_ || !target.has_extension() || fs::is_directory(target));
  }

  std::vector<JobOutput> without_files() const {
    if (model_.finds_objects && !options_.top_k && !options_.argmax) {
      return {{Kind::Objects, std::string(kObjectsOutput)}};
    }
    const std::vector<Port>& ports = model_.outputs;
    const auto image = std::ranges::find_if_not(ports, holds_scores);
    if (!options_.overlay.empty() && !options_.top_k && image != ports.end())
      return {{Kind::File, image->name}};
    if (options_.argmax || options_.threshold || (!options_.top_k && image != ports.end())) {
      throw UsageError("give -o OUTPUT for the result, or --top-k N to print the best classes");
    }
    std::vector<JobOutput> outputs;
    outputs.reserve(ports.size());
    for (const Port& port : ports) outputs.push_back({Kind::Classes, port.name});
    return outputs;
  }

  JobOutput in_file(const std::string& tensor, const fs::path& path) const {
    const bool is_json = format_of(path).ends_with("json");
    if (is_json && !model_.finds_objects) {
      throw UsageError(
          extension_of(path) +
          " holds a detector's objects, and this model has no `objects` in its image.pbtxt");
    }
    return is_json ? JobOutput{Kind::Objects, std::string(kObjectsOutput), path}
                   : JobOutput{Kind::File, tensor, without_slash(path)};
  }

  std::vector<JobOutput> in_files(const FileJob& job) const {
    if (options_.top_k) throw UsageError("--top-k prints its result, so it takes no -o");
    const std::vector<Port>& ports = model_.outputs;
    std::vector<Port> nameable = ports;
    if (model_.finds_objects) nameable.push_back({.name = std::string(kObjectsOutput)});
    std::vector<JobOutput> outputs;
    if (const auto named = as_named(options_.outputs, nameable); named && is_only_job_) {
      for (const TensorFile& file : *named) outputs.push_back(in_file(file.tensor, file.path));
      return outputs;
    }
    const fs::path target = options_.outputs.front();
    const bool is_json =
        (is_folder(target) ? options_.format : format_of(target)).ends_with("json");
    if (options_.outputs.size() > 1 ||
        (!is_folder(target) && (!is_only_job_ || (ports.size() > 1 && !is_json)))) {
      throw UsageError(is_only_job_ ? "give -o FOLDER, or -o NAME=PATH for some of the outputs " +
                                          names_of(nameable)
                                    : "with several inputs, -o must name one folder");
    }
    if (!is_folder(target)) return {in_file(ports[0].name, target)};
    if (is_json) return {in_file("", target / (job.stem + "." + options_.format))};
    for (const Port& port : ports) {
      outputs.push_back(in_file(port.name, target / name_in_folder(options_, job, model_.inputs,
                                                                   port, ports.size() == 1)));
    }
    return outputs;
  }

  const InferOptions& options_;
  const Endpoint& model_;
  bool is_only_job_;
};

void require_safe_outputs(const std::vector<FileJob>& jobs) {
  std::set<fs::path> taken;
  for (const FileJob& job : jobs) {
    for (const TensorFile& input : job.inputs)
      taken.insert(fs::weakly_canonical(fs::absolute(input.path)));
  }
  const auto take = [&](const fs::path& path, bool must_be_a_picture) {
    if (path.empty()) return;
    const std::string name = in_quotes(path.string());
    const std::string format = format_of(path);
    if (format.empty() || (must_be_a_picture && !names_a_picture(path))) {
      throw UsageError(
          name +
          (must_be_a_picture
               ? " must end in .png, .jpg or .tif"
               : " must end in .png, .jpg, .tif, .nii, .nii.gz, .zarr, .npy, .json or .geojson"));
    }
    const auto [place, is_new] = taken.insert(fs::weakly_canonical(fs::absolute(path)));
    // A store is replaced with all that is in it.
    const bool holds_another = std::next(place) != taken.end() &&
                               std::next(place)->string().starts_with(place->string() + "/");
    if (!is_new || holds_another) {
      throw UsageError(name + " would overwrite an input or another result");
    }
  };
  for (const FileJob& job : jobs) {
    for (const JobOutput& output : job.outputs) take(output.path, false);
    take(job.overlay, true);
  }
}

}  // namespace

std::string format_of(const fs::path& file) {
  static const std::map<std::string, std::string> formats = {
      {".png", "png"},   {".jpg", "jpeg"},        {".jpeg", "jpeg"}, {".tif", "tiff"},
      {".tiff", "tiff"}, {".npy", "npy"},         {".json", "json"}, {".geojson", "geojson"},
      {".nii", "nifti"}, {".nii.gz", "nifti_gz"}, {".zarr", "zarr"}};
  const auto found = formats.find(extension_of(without_slash(file)));
  return found != formats.end() ? found->second : "";
}

std::vector<FileJob> plan_jobs(const InferOptions& options, const Endpoint& model) {
  std::vector<FileJob> jobs = jobs_for_inputs(options.inputs, model.inputs);
  const OutputPlanner planner(options, model, jobs.size() == 1 && !jobs[0].is_from_folder);
  for (FileJob& job : jobs) planner.plan(job);
  require_safe_outputs(jobs);
  return jobs;
}

std::vector<FileJob> jobs_for_inputs(const std::vector<std::string>& arguments,
                                     const std::vector<Port>& ports) {
  if (const auto named = as_named(arguments, ports)) {
    return {{.inputs = *named, .stem = stem_of(named->front().path)}};
  }
  if (ports.size() != 1)
    throw UsageError("give NAME=PATH for each of the inputs " + names_of(ports));
  std::vector<FileJob> jobs;
  for (const fs::path argument : arguments) {
    std::error_code unknown;
    if (!fs::is_directory(argument, unknown) || zarr_document_in(argument)) {
      jobs.push_back({.inputs = {{ports[0].name, argument}}, .stem = stem_of(argument)});
      continue;
    }
    const std::vector<fs::path> files = inputs_in_folder(argument);
    std::map<fs::path, int> stems;
    for (const fs::path& file : files) ++stems[stem_of(file)];
    for (const fs::path& file : files) {
      jobs.push_back({.inputs = {{ports[0].name, file}},
                      .is_from_folder = true,
                      .stem = stems[stem_of(file)] > 1 ? file.filename() : stem_of(file)});
    }
  }
  return jobs;
}

}  // namespace convserve
