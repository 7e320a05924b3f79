#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace convserve {

enum class ControlMode : uint8_t { None, Poll, Explicit };

struct ControlOptions {
  // Empty where one model is served from elsewhere.
  std::filesystem::path repository;
  ControlMode mode = ControlMode::None;
  std::chrono::seconds poll_interval{15};
  // For Explicit; "*" means all.
  std::vector<std::string> load_at_start;
  bool is_strict = false;
};

// Keeps the engine's models in step with the repository's files. It loads one at a time, on a
// thread of its own, and a version goes only when all that replace it are ready.
class ModelControl {
 public:
  using Done = std::move_only_function<void(std::optional<Error>)>;

  // Lists the first models as loading. Throws if the repository cannot be read.
  ModelControl(Engine& engine, ControlOptions options);
  ~ModelControl() { stop(); }

  // Returns at once.
  void start();
  // Whether every model that was there at the start has been tried.
  bool has_started() const { return has_started_; }
  bool is_ready() const;
  // A load that is under way ends, and no other begins.
  void stop() { is_stopped_ = true; }

  // For Explicit. `done` is called once, on any thread.
  void load(std::string name, Done done);
  void unload(std::string name, Done done);

  // The engine's entries, and under Explicit the models that could be loaded.
  std::vector<ModelEntry> index() const;

 private:
  // How a model's files were when they were last tried.
  struct Tried {
    std::map<std::string, std::string> stamps;
    // It failed, and had no version that could go on serving.
    bool is_down = false;
  };

  void command(Done done, std::move_only_function<void()> work);
  void poll();
  void schedule_poll(std::chrono::milliseconds delay);
  // Returns the first failure. With `retries`, even unchanged files that failed are tried again.
  std::optional<Error> update(const std::string& name, const std::vector<ModelSource>& sources,
                              bool retries);
  void remove(const std::string& name);
  void count_failures();

  Engine& engine_;
  const ControlOptions options_;
  ModelSources at_start_;
  std::map<std::string, Tried> tried_;
  // Changes that the last poll saw, and that are loaded if the next sees the same.
  std::map<std::string, std::map<std::string, std::string>> settling_;
  std::string last_poll_failure_;
  std::atomic<bool> has_started_ = false;
  std::atomic<bool> is_any_down_ = false;
  std::atomic<bool> is_stopped_ = false;
  Workers thread_{1};
};

}  // namespace convserve
