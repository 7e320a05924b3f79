#include "engine/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>
#include <map>
#include <mutex>

#include "backends/executors.h"

namespace convserve {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

constexpr std::array kStages = {"queue", "decode", "compile", "compute", "encode"};
// In the order of Use, without spill files.
constexpr std::array kUses = {"messages", "streams",  "decoders", "inputs",
                              "results",  "encoders", "replies",  "pinned"};

Histogram::BucketBoundaries latency_buckets() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015,
          0.025,  0.035,   0.05,   0.075, 0.1,    0.15,  0.25,   0.5,  1,
          2.5,    5,       10,     30,    60,     120,   300,    600};
}

Labels with(Labels labels, const std::string& name, std::string_view value) {
  labels[name] = value;
  return labels;
}

struct Families {
  prometheus::Registry registry;

  template <class Builder>
  auto& add(Builder builder, const std::string& name, const std::string& help) {
    return builder.Name("convserve_" + name).Help(help).Register(registry);
  }
  Family<Counter>& counter(const std::string& name, const std::string& help) {
    return add(prometheus::BuildCounter(), name, help);
  }
  Family<Gauge>& gauge(const std::string& name, const std::string& help) {
    return add(prometheus::BuildGauge(), name, help);
  }
  Family<Histogram>& histogram(const std::string& name, const std::string& help) {
    return add(prometheus::BuildHistogram(), name, help);
  }
};

// Asking the registry for a family that it already has returns that family.
class PrometheusModelMetrics : public ModelMetrics {
 public:
  PrometheusModelMetrics(Families& families, const Labels& labels)
      : families_(families),
        labels_(labels),
        requests_(families.counter("requests_total", "Inference requests, by gRPC status code.")),
        duration_(add(families.histogram("request_duration_seconds",
                                         "Time from a request's arrival to its reply."),
                      labels, latency_buckets())),
        batch_size_(add(families.histogram("batch_size", "Samples in each run of the model."),
                        labels, Histogram::BucketBoundaries{1, 2, 4, 8, 16, 32, 64, 128, 256})),
        queue_depth_(
            add(families.gauge("queue_depth", "Requests accepted and not yet computing."), labels)),
        turn_waits_(counter("turn_wait_seconds_total",
                            "Time that batches spent ready and waiting for a turn.")),
        hits_(counter("plan_cache_hits_total", "Requests whose shape had a plan.")),
        misses_(counter("plan_cache_misses_total", "Requests whose shape had to be planned.")),
        evictions_(counter("plan_cache_evictions_total", "Plans dropped to make room.")),
        halo_bytes_(counter("halo_bytes_total", "Bytes that devices copied from each other.")),
        spill_bytes_(counter("spill_bytes_total", "Bytes written to spill files.")) {
    // So that a model's rate is known before its first request. The unnamed one never succeeds.
    if (!labels.at("model").empty()) requests_with("OK");
    Family<Histogram>& stages =
        families.histogram("stage_duration_seconds", "Time in each stage of a request.");
    for (size_t i = 0; i < kStages.size(); ++i) {
      stages_[i] = &add(stages, with(labels, "stage", kStages[i]), latency_buckets());
    }
  }

  ~PrometheusModelMetrics() override {
    for (const std::function<void()>& remove : removals_) remove();
  }

  void record_request(std::optional<Code> code, double seconds,
                      const StageSeconds& stages) override {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    const std::scoped_lock lock(mutex_);
    requests_with(code ? name_of(*code) : "OK").Increment();
    duration_.Observe(seconds);
    (code ? statistics_.failures : statistics_.successes).add(seconds);
    for (size_t i = 0; i < kStageCount && !code; ++i) statistics_.stages[i] += stages[i];
    statistics_.last_request_milliseconds = now / std::chrono::milliseconds(1);
  }

  void record_stage(Stage stage, double seconds) override {
    stages_[std::to_underlying(stage)]->Observe(seconds);
  }

  void record_run(int64_t batch_size, double seconds) override {
    constexpr int64_t kLargestListedBatch = 1024;
    const std::scoped_lock lock(mutex_);
    batch_size_.Observe(static_cast<double>(batch_size));
    ++statistics_.runs;
    statistics_.samples += batch_size;
    if (batch_size <= kLargestListedBatch) statistics_.runs_by_batch_size[batch_size].add(seconds);
  }

  void record_turn_wait(double seconds) override { turn_waits_.Increment(seconds); }
  void record_plan_lookup(bool was_cached) override { (was_cached ? hits_ : misses_).Increment(); }
  void record_evictions(int count) override { evictions_.Increment(count); }

  void record_traffic(int64_t halo_bytes, int64_t spill_bytes) override {
    halo_bytes_.Increment(static_cast<double>(halo_bytes));
    spill_bytes_.Increment(static_cast<double>(spill_bytes));
  }

  void change_queue_depth(int change) override {
    change > 0 ? queue_depth_.Increment(change) : queue_depth_.Decrement(-change);
  }

  void set_ready(bool is_ready) override {
    const std::scoped_lock lock(mutex_);
    if (ready_ == nullptr) {
      ready_ = &add(
          families_.gauge("model_ready", "1 if the version loaded, 0 if its last load failed."),
          labels_);
    }
    ready_->Set(is_ready ? 1 : 0);
  }

  Statistics statistics() const override {
    const std::scoped_lock lock(mutex_);
    return statistics_;
  }

 private:
  template <class Series, class... Arguments>
  Series& add(Family<Series>& family, const Labels& labels, const Arguments&... arguments) {
    Series& series = family.Add(labels, arguments...);
    removals_.emplace_back([&family, &series] { family.Remove(&series); });
    return series;
  }

  Counter& counter(const std::string& name, const std::string& help) {
    return add(families_.counter(name, help), labels_);
  }

  Counter& requests_with(std::string_view code) {
    Counter*& series = requests_by_code_[code];
    if (series == nullptr) series = &add(requests_, with(labels_, "code", code));
    return *series;
  }

  Families& families_;
  const Labels labels_;
  mutable std::mutex mutex_;
  std::vector<std::function<void()>> removals_;
  Statistics statistics_;
  Family<Counter>& requests_;
  std::map<std::string_view, Counter*> requests_by_code_;
  Histogram& duration_;
  Histogram& batch_size_;
  Gauge& queue_depth_;
  Counter& turn_waits_;
  Counter& hits_;
  Counter& misses_;
  Counter& evictions_;
  Counter& halo_bytes_;
  Counter& spill_bytes_;
  std::array<Histogram*, kStageCount> stages_{};
  Gauge* ready_ = nullptr;
};

double resident_bytes() {
  int64_t total_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return static_cast<double>(resident_pages * sysconf(_SC_PAGESIZE));
}

// Read from the device at each scrape.
struct DeviceMetrics {
  DeviceMetrics(Families& families, Device& watched)
      : device(watched),
        labels{{"device", device.name()}},
        used(families.gauge("device_memory_bytes", "Packed weights, activations and scratch.")
                 .Add(labels)),
        peak(
            families.gauge("device_memory_peak_bytes", "The most memory held so far.").Add(labels)),
        busy(families.counter("device_busy_seconds_total", "Time spent computing.").Add(labels)),
        healthy(families.gauge("device_healthy", "1 until the device fails or hangs, then 0.")
                    .Add(labels)) {
    families.gauge("device_memory_limit_bytes", "The most memory that may be held.")
        .Add(labels, static_cast<double>(device.memory().limit()));
    if (device.executors() == nullptr) return;
    executors = &families.gauge("executors", "Groups of cores that are each computing a request.")
                     .Add(labels);
    executor_threads =
        &families.gauge("executor_threads", "The threads in those groups.").Add(labels);
    families.gauge("device_threads", "The threads that a CPU device may compute on.")
        .Add(labels, static_cast<double>(device.executors()->threads()));
  }

  void update() const {
    used.Set(static_cast<double>(device.memory().used()));
    peak.Set(static_cast<double>(device.memory().peak()));
    busy.Increment(device.stream().busy_seconds() - busy.Value());
    healthy.Set(device.stream().is_broken() ? 0 : 1);
    if (device.executors() == nullptr) return;
    executors->Set(device.executors()->in_use());
    executor_threads->Set(device.executors()->threads_in_use());
  }

  Device& device;
  Labels labels;
  Gauge& used;
  Gauge& peak;
  Counter& busy;
  Gauge& healthy;
  Gauge* executors = nullptr;
  Gauge* executor_threads = nullptr;
};

}  // namespace

struct Metrics::State : prometheus::Collectable {
  State(const std::vector<Device*>& watched, std::shared_ptr<const ByteBudget> budget)
      : buffers(std::move(budget)),
        queue_bytes(families.gauge("queue_bytes", "Request and reply buffers in flight.").Add({})),
        ledger(families.gauge("memory_bytes", "The memory that is claimed, by what it is for.")),
        resident(prometheus::BuildGauge()
                     .Name("process_resident_memory_bytes")
                     .Help("Resident memory size in bytes.")
                     .Register(families.registry)
                     .Add({})) {
    families.gauge("queue_limit_bytes", "The most that those buffers may hold.")
        .Add({}, static_cast<double>(buffers->limit()));
    for (Device* device : watched) devices.emplace_back(families, *device);
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    {
      const std::scoped_lock lock(mutex);
      for (const DeviceMetrics& device : devices) device.update();
    }
    queue_bytes.Set(static_cast<double>(buffers->used()));
    int64_t on_devices = 0;
    for (const DeviceMetrics& each : devices) on_devices += each.device.memory().used();
    ledger.Add({{"kind", "devices"}}).Set(static_cast<double>(on_devices));
    for (size_t i = 0; i < kUses.size(); ++i)
      ledger.Add({{"kind", kUses[i]}}).Set(static_cast<double>(buffers->used(static_cast<Use>(i))));
    resident.Set(resident_bytes());
    return families.registry.Collect();
  }

  struct HeldMetrics {
    HeldMetrics(Families& families, const Labels& labels) : metrics(families, labels) {}

    PrometheusModelMetrics metrics;
    int holders = 0;
  };

  Families families;
  std::shared_ptr<const ByteBudget> buffers;
  Gauge& queue_bytes;
  Family<Gauge>& ledger;
  Gauge& resident;
  std::vector<DeviceMetrics> devices;
  mutable std::mutex mutex;
  std::map<Labels, HeldMetrics> models;
};

Metrics::Metrics(const std::vector<Device*>& devices, std::shared_ptr<const ByteBudget> buffers)
    : state_(std::make_shared<State>(devices, std::move(buffers))) {}

std::shared_ptr<ModelMetrics> Metrics::of_model(const std::string& name,
                                                const std::string& version) {
  const std::scoped_lock lock(state_->mutex);
  const Labels labels = {{"model", name}, {"version", version}};
  const auto held = state_->models.try_emplace(labels, state_->families, labels).first;
  ++held->second.holders;
  return {&held->second.metrics, [state = state_, held](ModelMetrics* /*metrics*/) {
            const std::scoped_lock releasing(state->mutex);
            if (--held->second.holders == 0) state->models.erase(held);
          }};
}

std::shared_ptr<prometheus::Collectable> Metrics::collectable() const { return state_; }

std::string_view name_of(Code code) {
  constexpr std::array kNames = {"INVALID_ARGUMENT",   "NOT_FOUND",       "UNIMPLEMENTED",
                                 "RESOURCE_EXHAUSTED", "UNAVAILABLE",     "CANCELLED",
                                 "DEADLINE_EXCEEDED",  "INTERNAL",        "RESOURCE_EXHAUSTED",
                                 "ALREADY_EXISTS",     "UNAUTHENTICATED", "PERMISSION_DENIED"};
  return kNames[std::to_underlying(code)];
}

}  // namespace convserve
