#include "repository/saved_shapes.h"

#include <unistd.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"
#include "io/spill_folder.h"
#include "model_loader/files.h"
#include "repository/datatypes.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;
constexpr int64_t kLargestFile = int64_t{64} << 20;
constexpr std::chrono::milliseconds kWriteDelay{500};

Json to_json(const PlanKey& key) {
  Json inputs = Json::array();
  for (const BoundInput& input : key) {
    Json& added = inputs.emplace_back(
        Json{{"datatype", datatype_of(input.type.dtype)}, {"shape", input.type.shape}});
    if (!input.value) continue;
    const std::string_view bytes = input.value->bytes();
    added["bytes"] = std::vector<uint8_t>(bytes.begin(), bytes.end());
  }
  return inputs;
}

PlanKey key_from(const Json& inputs) {
  PlanKey key;
  for (const Json& input : inputs.get_ref<const Json::array_t&>()) {
    const std::optional<DType> dtype = parse_datatype(input.at("datatype").get<std::string>());
    if (!dtype) reject("a datatype is not known");
    BoundInput& bound = key.emplace_back(TensorType{*dtype, input.at("shape").get<Shape>()});
    if (!input.contains("bytes")) continue;
    const auto bytes = input["bytes"].get<std::vector<uint8_t>>();
    bound.value = Tensor::from_bytes(bound.type, {bytes.begin(), bytes.end()});
  }
  return key;
}

std::optional<fs::path> last_written(const fs::path& folder) {
  std::optional<fs::path> newest;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (entry.path().extension() != ".json") continue;
    if (!newest || entry.last_write_time() > fs::last_write_time(*newest)) newest = entry.path();
  }
  return newest;
}

// Readers, and replicas that share the folder, see the old file or the new one.
void write_atomically(const fs::path& file, const std::string& content) {
  fs::create_directories(file.parent_path());
  std::string draft = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) throw std::system_error(errno, std::generic_category());
  try {
    FileBytes bytes(descriptor, "it");
    bytes.write(0, std::as_bytes(std::span(content)));
    fs::permissions(draft, fs::perms::group_read | fs::perms::others_read, fs::perm_options::add);
    if (fsync(descriptor) != 0) throw std::system_error(errno, std::generic_category());
    fs::rename(draft, file);
  } catch (const std::exception&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace

SavedShapes::SavedShapes(fs::path folder, std::string devices, std::string libraries)
    : folder_(std::move(folder)), devices_(std::move(devices)), libraries_(std::move(libraries)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (!error && access(folder_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    reject("cannot write to --cache-dir {}: {}", in_quotes(folder_.string()), error.message());
}

SavedShapes::~SavedShapes() {
  writer_.reset();
  write_waiting();
}

fs::path SavedShapes::file_for(const Model& model) const {
  return folder_ / ("model-" + model.name) / (model.version + ".json");
}

std::vector<PlanKey> SavedShapes::read(const Model& model) {
  fs::path file = file_for(model);
  try {
    if (!fs::exists(file)) {
      const std::optional<fs::path> other = last_written(file.parent_path());
      if (!other) return {};
      file = *other;
    }
    const Json saved = Json::parse(read_file(file, kLargestFile));
    if (saved.at("format").get<int64_t>() > kFormat) {
      log_warning(text("{} is from a later release, so it is neither used nor changed",
                       in_quotes(file.string())));
      const std::scoped_lock lock(mutex_);
      too_new_.insert(file);
      return {};
    }
    std::vector<PlanKey> shapes;
    for (const Json& inputs : saved.at("shapes")) shapes.push_back(key_from(inputs));
    const bool is_same = saved.at("model") == model.content && saved.at("devices") == devices_ &&
                         saved.at("libraries") == libraries_;
    if (!is_same && !shapes.empty()) {
      log_info(
          text("model {}: its shapes were saved for another model, device or release, and are "
               "planned again",
               in_quotes(model.name)));
    }
    return shapes;
  } catch (const std::exception& exception) {
    log_warning(text("the plan cache {} is damaged, and will be rebuilt: {}",
                     in_quotes(file.string()), in_quotes(exception.what())));
    return {};
  }
}

void SavedShapes::save_soon(const Model& model) {
  const std::scoped_lock lock(mutex_);
  const fs::path file = file_for(model);
  if (too_new_.contains(file)) return;
  if (waiting_.empty() && writer_) {
    writer_->post_at(Clock::now() + kWriteDelay, [this] { write_waiting(); });
  }
  waiting_[file] = {model.content, model.plans.keys_in_use()};
}

void SavedShapes::write_waiting() {
  std::unique_lock lock(mutex_);
  const std::map<fs::path, Contents> taken = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& [file, contents] : taken) {
    try {
      Json saved = {{"format", kFormat},
                    {"model", contents.model},
                    {"devices", devices_},
                    {"libraries", libraries_},
                    {"shapes", Json::array()}};
      for (const PlanKey& key : contents.shapes) saved["shapes"].push_back(to_json(key));
      write_atomically(file, saved.dump() + "\n");
    } catch (const std::exception& exception) {
      log_warning(text("cannot save {}: {}", in_quotes(file.string()), exception.what()));
    }
  }
}

}  // namespace convserve
