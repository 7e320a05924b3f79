#include "server/model_source.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "graph/text.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

// A dangling link counts, so that it is reported and not passed over.
std::optional<fs::path> if_present(const ModelFolder& folder, const std::string& name) {
  if (!fs::exists(fs::symlink_status(folder.path / name))) return std::nullopt;
  return folder.find(name);
}

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

// The files in a folder and a few levels below it.
void add_files(const fs::path& folder, int depth, std::set<fs::path>& files) {
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, gone)) {
    if (is_hidden(entry.path())) continue;
    if (!entry.is_directory(gone)) {
      files.insert(entry.path());
    } else if (depth > 0) {
      add_files(entry.path(), depth - 1, files);
    }
  }
}

ModelSource plain_file(const fs::path& file) {
  return {.name = as_utf8(file.stem().string()), .version = "1", .file = file};
}

ModelSource with_configs(const fs::path& path) {
  const ModelFolder folder{path, {path.parent_path()}};
  ModelSource source{.name = as_utf8(path.filename().string()),
                     .folder = folder,
                     .image_config = if_present(folder, "image.pbtxt"),
                     .labels = if_present(folder, "labels.txt")};
  if (const std::optional<fs::path> file = if_present(folder, "config.pbtxt")) {
    source.config = read_model_config(*file);
  }
  return source;
}

std::vector<ModelSource> versions_in(const fs::path& folder) {
  ModelSource source = with_configs(folder);
  const ModelConfig& config = source.config;
  if (!config.name.empty() && config.name != source.name) {
    reject("config.pbtxt names the model {}, but its folder is {}", in_quotes(config.name),
           in_quotes(source.name));
  }
  std::set<int64_t, std::greater<>> versions;
  if (config.specific_versions) {
    versions.insert_range(*config.specific_versions);
  } else {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::optional<int64_t> version = parse_version(entry.path().filename().string());
      if (version && entry.is_directory()) versions.insert(*version);
    }
    while (versions.size() > config.latest_versions) versions.erase(std::prev(versions.end()));
  }
  if (versions.empty())
    reject("it has no version to serve; put the model at {}/1/model.onnx", source.name);

  std::vector<ModelSource> sources;
  for (const int64_t version : versions) {
    source.version = std::to_string(version);
    // The operator may link the model's own file from anywhere: it is only ever read as a model.
    source.file = ModelFolder{folder / source.version, {"/"}}.find(config.model_filename);
    // Triton's form for a model with external weights: a folder of that name.
    if (fs::is_directory(source.file)) source.file /= "model.onnx";
    sources.push_back(source);
  }
  return sources;
}

std::vector<ModelSource> sources_for(const fs::path& path) {
  const std::string name = as_utf8(path.filename().string());
  try {
    if (fs::is_directory(path)) return versions_in(path);
    if (path.extension() != ".onnx") return {};
    ModelSource source = plain_file(path);
    if (fs::is_directory(path.parent_path() / path.stem())) {
      source.name = name;
      source.defect = Error(Code::InvalidArgument, "a folder of the same name is served instead");
    }
    return {source};
  } catch (const std::exception& exception) {
    return {{.name = name, .defect = Error::from(exception)}};
  }
}

}  // namespace

std::optional<int64_t> parse_version(std::string_view text) {
  int64_t version = -1;
  std::from_chars(text.data(), text.data() + text.size(), version);
  return version >= 0 && std::to_string(version) == text ? std::optional(version) : std::nullopt;
}

std::vector<fs::path> ModelSource::allowed_folders() const {
  std::vector<fs::path> folders = folder.also_allowed;
  if (!folder.path.empty()) folders.push_back(folder.path);
  // A model hub's cache links a model and its weights to files that lie side by side.
  std::error_code missing;
  if (const fs::path real = fs::canonical(file, missing); !missing) {
    folders.push_back(real.parent_path());
  }
  return folders;
}

std::string ModelSource::current_stamp() const {
  if (defect) return defect->what();
  std::set<fs::path> files = {file};
  if (folder.path.empty()) {
    // Exporters name external weights after the model.
    files.insert({file.string() + ".data", file.string() + "_data"});
  } else {
    add_files(folder.path, 0, files);
    add_files(folder.path / version, 3, files);
    for (const TensorConfig& output : config.outputs) {
      if (!output.label_filename.empty()) files.insert(folder.path / output.label_filename);
    }
  }
  std::string all;
  for (const fs::path& path : files) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) continue;
    all += text("{} {} {} {} {} {}\n", path.string(), status.st_size, status.st_mtim.tv_sec,
                status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return all;
}

ModelSources scan_repository(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    // Hidden entries include Kubernetes' "..data", and what editors and version control leave.
    if (!is_hidden(entry.path())) paths.insert(entry.path());
  }
  if (error) {
    fail(Code::NotFound, "cannot read the model repository {}: {}", in_quotes(folder.string()),
         error.message());
  }
  ModelSources sources;
  for (const fs::path& path : paths) {
    for (ModelSource& source : sources_for(path)) {
      source.stamp = source.current_stamp();
      sources[source.name].push_back(source);
    }
  }
  return sources;
}

ModelSource source_at(const fs::path& path) {
  if (!fs::exists(path)) fail(Code::NotFound, "there is no model at {}", in_quotes(path.string()));
  const fs::path full = fs::absolute(path).lexically_normal();
  if (fs::is_directory(full))
    return versions_in(full.has_filename() ? full : full.parent_path()).front();
  const std::string version = full.parent_path().filename().string();
  if (full.filename() != "model.onnx" || !parse_version(version)) return plain_file(path);
  ModelSource source = with_configs(full.parent_path().parent_path());
  source.version = version;
  source.file = path;
  return source;
}

}  // namespace convserve
