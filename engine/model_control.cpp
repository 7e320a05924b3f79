#include "engine/model_control.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"

namespace convserve {
namespace {

// Files that change within this time are taken to be still on their way.
constexpr std::chrono::milliseconds kSettlingTime{500};

std::map<std::string, std::string> stamps_of(const std::vector<ModelSource>& sources) {
  std::map<std::string, std::string> stamps;
  for (const ModelSource& source : sources) stamps[source.version] = source.stamp;
  return stamps;
}

[[noreturn]] void refuse_unknown(const std::string& name) {
  fail(Code::NotFound, "the repository has no model {}", in_quotes(name));
}

// Adds the old versions that the new ones lack.
std::vector<ModelEntry> beside(std::vector<ModelEntry> entries,
                               const std::vector<ModelEntry>& old) {
  for (const ModelEntry& entry : old) {
    if (entry.model && !std::ranges::contains(entries, entry.version, &ModelEntry::version)) {
      entries.push_back(entry);
    }
  }
  std::ranges::sort(entries, std::greater{},
                    [](const ModelEntry& entry) { return parse_version(entry.version); });
  return entries;
}

}  // namespace

ModelControl::ModelControl(Engine& engine, ControlOptions options)
    : engine_(engine), options_(std::move(options)) {
  if (options_.repository.empty()) return;
  at_start_ = scan_repository(options_.repository);
  if (at_start_.empty()) {
    log_warning("the repository holds no NAME/VERSION/model.onnx and no NAME.onnx");
  }
  const std::vector<std::string>& wanted = options_.load_at_start;
  for (const std::string& name : wanted) {
    if (name != "*" && !at_start_.contains(name)) refuse_unknown(name);
  }
  if (options_.mode == ControlMode::Explicit && !std::ranges::contains(wanted, "*")) {
    std::erase_if(at_start_,
                  [&](const auto& model) { return !std::ranges::contains(wanted, model.first); });
  }
  for (const auto& [name, sources] : at_start_) {
    std::vector<ModelEntry> entries;
    for (const ModelSource& source : sources) entries.push_back(engine_.entry_for(source));
    engine_.repository().put(name, std::move(entries));
  }
}

void ModelControl::start() {
  thread_.post([this] {
    for (const auto& [name, sources] : std::exchange(at_start_, {})) update(name, sources, true);
    has_started_ = true;
    if (options_.mode == ControlMode::Poll) schedule_poll(options_.poll_interval);
  });
}

bool ModelControl::is_ready() const {
  return has_started_ && !is_stopped_ && !(options_.is_strict && is_any_down_);
}

std::optional<Error> ModelControl::update(const std::string& name,
                                          const std::vector<ModelSource>& sources, bool retries) {
  Repository& repository = engine_.repository();
  const std::vector<ModelEntry> old = repository.versions_of(name);
  Tried& tried = tried_[name];
  std::vector<ModelEntry> entries;
  for (const ModelSource& source : sources) {
    const auto same = std::ranges::find(old, source.version, &ModelEntry::version);
    entries.push_back(same != old.end() ? *same : engine_.entry_for(source));
  }
  repository.put(name, beside(entries, old));

  std::optional<Error> failure;
  for (auto [source, entry] : std::views::zip(sources, entries)) {
    const bool is_unchanged = tried.stamps[source.version] == source.stamp;
    if (is_unchanged && (entry.failure.empty() ? entry.model != nullptr : !retries)) continue;
    try {
      if (is_stopped_) fail(Code::Unavailable, "the server is shutting down");
      entry.model = engine_.load(source);
      entry.failure.clear();
      entry.metrics->set_ready(true);
      log_info(text("model {} version {} is ready", in_quotes(name), source.version));
    } catch (const std::exception& exception) {
      const Error error = Error::from(exception);
      entry.failure = as_utf8(error.what());
      entry.metrics->set_ready(false);
      const Error named = error.within("model " + in_quotes(name));
      if (!is_stopped_) log_error(named.what());
      if (!failure) failure = named;
    }
  }

  const bool is_whole = std::ranges::all_of(entries, &std::string::empty, &ModelEntry::failure);
  const bool was_serving = !tried.is_down && std::ranges::any_of(old, [](const ModelEntry& entry) {
    return !!entry.model;
  });
  tried = {.stamps = stamps_of(sources), .is_down = !is_whole && !was_serving};
  repository.put(name, is_whole ? entries : beside(entries, old));
  count_failures();
  return failure;
}

void ModelControl::remove(const std::string& name) {
  if (tried_.erase(name) == 0) return;
  engine_.repository().put(name, {});
  count_failures();
  log_info(text("model {} is unloaded", in_quotes(name)));
}

void ModelControl::count_failures() {
  is_any_down_ = std::ranges::any_of(tried_ | std::views::values, &Tried::is_down);
}

void ModelControl::schedule_poll(std::chrono::milliseconds delay) {
  thread_.post_at(Clock::now() + delay, [this] {
    if (is_stopped_) return;
    try {
      poll();
      last_poll_failure_.clear();
    } catch (const std::exception& exception) {
      settling_.clear();
      if (std::exchange(last_poll_failure_, exception.what()) != exception.what()) {
        log_error(text("{}; the models stay as they are", exception.what()));
      }
    }
    schedule_poll(settling_.empty() ? options_.poll_interval : kSettlingTime);
  });
}

void ModelControl::poll() {
  ModelSources found = scan_repository(options_.repository);
  for (const std::string& name : tried_ | std::views::keys) found.try_emplace(name);
  const auto seen_before = std::exchange(settling_, {});
  for (const auto& [name, sources] : found) {
    const std::map<std::string, std::string> stamps = stamps_of(sources);
    if (tried_.contains(name) && tried_[name].stamps == stamps) continue;
    if (!seen_before.contains(name) || seen_before.at(name) != stamps) {
      settling_[name] = stamps;
    } else if (sources.empty()) {
      remove(name);
    } else {
      update(name, sources, false);
    }
  }
}

void ModelControl::command(Done done, std::move_only_function<void()> work) {
  if (options_.mode != ControlMode::Explicit) {
    done(Error(Code::Unavailable, "loading and unloading need --model-control-mode explicit"));
    return;
  }
  thread_.post([done = std::move(done), work = std::move(work)] mutable {
    std::optional<Error> failure;
    try {
      work();
    } catch (const std::exception& exception) {
      failure = Error::from(exception);
    }
    done(std::move(failure));
  });
}

// The name is looked up among the repository's entries, and is never part of a path.
void ModelControl::load(std::string name, Done done) {
  command(std::move(done), [this, name = std::move(name)] {
    const ModelSources found = scan_repository(options_.repository);
    if (!found.contains(name)) refuse_unknown(name);
    if (const std::optional<Error> failure = update(name, found.at(name), true))
      throw Error(*failure);
  });
}

void ModelControl::unload(std::string name, Done done) {
  command(std::move(done), [this, name = std::move(name)] { remove(name); });
}

std::vector<ModelEntry> ModelControl::index() const {
  std::vector<ModelEntry> entries = engine_.repository().entries();
  if (options_.mode != ControlMode::Explicit) return entries;
  for (const std::string& name : scan_repository(options_.repository) | std::views::keys) {
    if (std::ranges::contains(entries, name, &ModelEntry::name)) continue;
    entries.push_back({.name = name, .failure = "unloaded"});
  }
  return entries;
}

}  // namespace convserve
