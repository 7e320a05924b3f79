#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace convserve {
namespace {

constexpr int64_t kLargestKeyTensor = 4096;

bool same_binding(const BoundInput& a, const BoundInput& b) {
  return a.type == b.type && a.value.transform(&Tensor::bytes) == b.value.transform(&Tensor::bytes);
}

}  // namespace

PlanCache::PlanCache(Graph graph, size_t capacity, bool batches, Normalizations normalizations)
    : graph_(std::move(graph)),
      capacity_(capacity),
      batches_(batches),
      normalizations_(std::move(normalizations)),
      decides_shape_(shape_deciding_inputs(graph_)) {}

bool PlanCache::depends_on_values() const { return std::ranges::contains(decides_shape_, true); }

void PlanCache::make_key(std::vector<BoundInput>& inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = inputs[i].type;
    const std::optional<Tensor> value = std::exchange(inputs[i].value, std::nullopt);
    if (!decides_shape_[i]) continue;
    const std::string name = in_quotes(graph_.inputs[i].name);
    if (element_count(type.shape) > kLargestKeyTensor) {
      fail(Code::ResourceExhausted,
           "the values of input {} decide a shape, so it may have at most {} elements, not {}",
           name, kLargestKeyTensor, element_count(type.shape));
    }
    if (!value) reject("the values of input {} decide a shape, so planning needs them", name);
    // A copy, or the plan would keep the whole request alive.
    inputs[i].value = Tensor::from_bytes(type, std::string(value->bytes()));
  }
}

bool PlanCache::is_full() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size() >= capacity_;
}

int PlanCache::drop_unused() {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(
      std::erase_if(entries_, [](const Entry& entry) { return entry.plan.use_count() == 1; }));
}

std::list<PlanCache::Entry>::const_iterator PlanCache::find(const PlanKey& key,
                                                            const std::vector<Device*>& devices,
                                                            const Excerpt& excerpt) const {
  return std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.devices == devices && entry.excerpt == excerpt &&
           std::ranges::equal(entry.key, key, same_binding);
  });
}

std::shared_ptr<const Plan> PlanCache::peek(const PlanKey& key, const std::vector<Device*>& devices,
                                            const Excerpt& excerpt) const {
  const std::scoped_lock lock(mutex_);
  const auto found = find(key, devices, excerpt);
  return found != entries_.end() ? found->plan : nullptr;
}

std::vector<PlanKey> PlanCache::keys_in_use() const {
  const std::scoped_lock lock(mutex_);
  std::vector<PlanKey> keys;
  for (const Entry& entry : entries_) {
    const auto is_same = [&](const PlanKey& key) {
      return std::ranges::equal(key, entry.key, same_binding);
    };
    if (entry.excerpt.keeps_sizes() && std::ranges::none_of(keys, is_same))
      keys.push_back(entry.key);
  }
  return keys;
}

std::shared_ptr<const Plan> PlanCache::get_cached(std::vector<BoundInput> inputs,
                                                  const std::vector<Device*>& devices,
                                                  const Excerpt& excerpt) {
  make_key(inputs);
  const std::scoped_lock lock(mutex_);
  const auto found = find(inputs, devices, excerpt);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->plan;
}

PlanCache::Lookup PlanCache::get(std::vector<BoundInput> inputs,
                                 const std::vector<Device*>& devices, const Excerpt& excerpt) {
  if (auto plan = get_cached(inputs, devices, excerpt)) return {.plan = plan, .was_cached = true};
  make_key(inputs);
  Graph graph = graph_;
  if (excerpt != Excerpt{}) apply_excerpt(graph, excerpt);
  for (const auto& [input, normalization] : normalizations_) {
    const auto [index, samples] = input;
    if (inputs[index].type.dtype == samples) normalize_input(graph, index, samples, normalization);
  }
  // Planned before anything is dropped, so that it can share the old plans' packed weights.
  Lookup lookup{
      .plan = std::make_shared<const Plan>(make_plan(graph, inputs, devices, batches_, excerpt))};
  // Freeing a plan takes time, so it comes after the lock is released.
  std::list<Entry> evicted;
  const std::scoped_lock lock(mutex_);
  entries_.push_front({std::move(inputs), devices, excerpt, lookup.plan});
  if (entries_.size() > capacity_)
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  lookup.evictions = static_cast<int>(evicted.size());
  return lookup;
}

}  // namespace convserve
