#pragma once

#include "engine/engine.h"

namespace convserve {

// One model in an engine that others may share. It is unloaded with its last request.
class Session {
 public:
  Session(std::shared_ptr<Engine> engine, const ModelSource& source);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { engine_->repository().put(key_, {}); }

  Engine& engine() const { return *engine_; }
  Model& model() const { return *model_; }
  // What requests call it. Two sessions' files may have one name.
  const std::string& key() const { return key_; }

 private:
  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Model> model_;
  std::string key_;
};

}  // namespace convserve
