#include "python/session.h"

#include "base/text.h"

namespace convserve {

Session::Session(std::shared_ptr<Engine> engine, const ModelSource& source)
    : engine_(std::move(engine)),
      model_(
          with_context("model " + in_quotes(source.name), [&] { return engine_->load(source); })),
      key_(text("{}", static_cast<const void*>(this))) {
  ModelEntry entry = engine_->entry_for(source);
  entry.model = model_;
  engine_->repository().put(key_, {entry});
}

}  // namespace convserve
