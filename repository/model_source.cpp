#include "repository/model_source.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "repository/config/image_config_file.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

// A dangling link counts, so that it is reported and not passed over.
std::optional<fs::path> if_present(const ModelFolder& folder, const std::string& name) {
  if (!fs::exists(fs::symlink_status(folder.path / name))) return std::nullopt;
  return folder.find(name);
}

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

// What file systems, storage appliances and archivers put at the top of a volume.
bool belongs_to_the_volume(const fs::path& path) {
  constexpr std::array kNames = {
      "lost+found", "System Volume Information", "$RECYCLE.BIN", "#recycle", "#snapshot", "@eaDir",
      "__MACOSX"};
  return std::ranges::contains(kNames, path.filename().string());
}

bool is_backup(const fs::path& path) {
  return path.string().ends_with('~') ||
         std::ranges::contains(std::array{".bak", ".old", ".orig"}, path.extension().string());
}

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

// Those in the model's folder and in the version's.
std::set<fs::path> files_beside_model(const ModelSource& source) {
  std::set<fs::path> files;
  if (source.folder.path.empty()) return files;
  add_files(source.folder.path, 0, files);
  add_files(source.folder.path / source.version, 0, files);
  return files;
}

ModelSource plain_file(const fs::path& file) {
  return {.name = as_utf8(file.stem().string()), .version = "1", .file = file};
}

ModelSource with_config(const fs::path& path) {
  ModelSource source{.name = as_utf8(path.filename().string()),
                     .folder = {path, {path.parent_path()}}};
  if (const std::optional<fs::path> file = if_present(source.folder, "config.pbtxt")) {
    source.config = read_model_config(*file);
  }
  for (const std::string& field : source.config.without_effect) {
    source.warnings.push_back(text("config.pbtxt: {} has no effect here", field));
  }
  if (!source.config.parameters.empty()) {
    source.warnings.emplace_back(
        "config.pbtxt: parameters go to clients, and have no other effect");
  }
  return source;
}

// A version's own files come before the model's.
ModelSource at_version(ModelSource source, const std::string& version) {
  const auto nearest = [&](const std::string& name) {
    return if_present(source.folder, version + "/" + name).or_else([&] {
      return if_present(source.folder, name);
    });
  };
  source.version = version;
  source.image_config = nearest("image.pbtxt");
  source.labels = nearest("labels.txt");
  for (const fs::path& file : files_beside_model(source)) {
    const fs::path name = file.lexically_relative(source.folder.path);
    if (name.extension() != ".pbtxt" || name.filename() == "image.pbtxt" || name == "config.pbtxt")
      continue;
    source.warnings.push_back(
        text("{} is not read; a model has only NAME/config.pbtxt and image.pbtxt",
             in_quotes(name.string())));
  }
  return source;
}

std::vector<ModelSource> versions_in(const fs::path& folder) {
  ModelSource model = with_config(folder);
  const ModelConfig& config = model.config;
  if (!config.name.empty() && config.name != model.name) {
    reject("config.pbtxt names the model {}, but its folder is {}", in_quotes(config.name),
           in_quotes(model.name));
  }
  const VersionFolders versions = choose_versions(folder, config);
  if (versions.served.empty()) {
    reject("it has no version to serve; put the model at {}/1/model.onnx", model.name);
  }
  for (const std::string& name : versions.skipped) {
    model.warnings.push_back(
        text("the folder {} is skipped, since its name is not a plain number", in_quotes(name)));
  }

  std::vector<ModelSource> sources;
  for (const int64_t version : versions.served) {
    ModelSource& source = sources.emplace_back(at_version(model, std::to_string(version)));
    require_onnx_model(folder / source.version, config);
    // The operator may link the model's own file from anywhere: it is only ever read as a model.
    source.file = ModelFolder{folder / source.version, {"/"}}.find(config.model_filename);
    // Triton's form for a model with external weights: a folder of that name.
    if (fs::is_directory(source.file)) source.file /= "model.onnx";
    // They are logged once, not for each version.
    model.warnings.clear();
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

ImageConfig ModelSource::load_image_config() const {
  if (given_image_config) return read_image_config(*given_image_config);
  for (const fs::path& path : files_beside_model(*this)) {
    if (path.filename() == "image.pbtxt" || (image_config && is_backup(path))) continue;
    if (!is_image_config(path)) continue;
    reject("{} is an image config, but only 'image.pbtxt' is read; rename it, or move it away",
           in_quotes(path.lexically_relative(folder.path).string()));
  }
  return image_config ? read_image_config(*image_config) : ImageConfig{};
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
    if (!is_hidden(entry.path()) && !belongs_to_the_volume(entry.path()))
      paths.insert(entry.path());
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
  const fs::path folder = full.parent_path().parent_path();
  const bool is_model_file = full.filename() == "model.onnx" || fs::exists(folder / "config.pbtxt");
  if (!is_model_file || !parse_version_loosely(version)) return plain_file(path);
  ModelSource source = at_version(with_config(folder), version);
  source.file = path;
  return source;
}

}  // namespace convserve
