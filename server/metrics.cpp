#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <map>
#include <mutex>

namespace convserve {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

constexpr std::array kStages = {"queue", "decode", "compile", "compute", "encode"};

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
      : labels_(labels),
        requests_(families.counter("requests_total", "Inference requests, by gRPC status code.")),
        duration_(families
                      .histogram("request_duration_seconds",
                                 "Time from a request's arrival to its reply.")
                      .Add(labels, latency_buckets())),
        batch_size_(
            families.histogram("batch_size", "Samples in each run of the model.")
                .Add(labels, Histogram::BucketBoundaries{1, 2, 4, 8, 16, 32, 64, 128, 256})),
        queue_depth_(
            families.gauge("queue_depth", "Requests accepted and not yet computing.").Add(labels)),
        hits_(families.counter("plan_cache_hits_total", "Requests whose shape had a plan.")
                  .Add(labels)),
        misses_(
            families.counter("plan_cache_misses_total", "Requests whose shape had to be planned.")
                .Add(labels)),
        evictions_(families.counter("plan_cache_evictions_total", "Plans dropped to make room.")
                       .Add(labels)),
        halo_bytes_(
            families.counter("halo_bytes_total", "Bytes that devices copied from each other.")
                .Add(labels)),
        spill_bytes_(
            families.counter("spill_bytes_total", "Bytes written to spill files.").Add(labels)) {
    // So that a model's rate is known before its first request. The unnamed one never succeeds.
    if (!labels.at("model").empty()) requests_.Add(with(labels, "code", "OK"));
    Family<Histogram>& stages =
        families.histogram("stage_duration_seconds", "Time in each stage of a request.");
    for (size_t i = 0; i < kStages.size(); ++i) {
      stages_[i] = &stages.Add(with(labels, "stage", kStages[i]), latency_buckets());
    }
  }

  void record_request(std::optional<Code> code, double seconds) override {
    requests_.Add(with(labels_, "code", code ? name_of(*code) : "OK")).Increment();
    duration_.Observe(seconds);
  }
  void record_stage(Stage stage, double seconds) override {
    stages_[std::to_underlying(stage)]->Observe(seconds);
  }
  void record_batch(int64_t size) override { batch_size_.Observe(static_cast<double>(size)); }
  void record_plan_lookup(bool was_cached) override { (was_cached ? hits_ : misses_).Increment(); }

  void record_evictions(int count) override { evictions_.Increment(count); }

  void record_traffic(int64_t halo_bytes, int64_t spill_bytes) override {
    halo_bytes_.Increment(static_cast<double>(halo_bytes));
    spill_bytes_.Increment(static_cast<double>(spill_bytes));
  }
  void change_queue_depth(int change) override {
    change > 0 ? queue_depth_.Increment(change) : queue_depth_.Decrement(-change);
  }

 private:
  Labels labels_;
  Family<Counter>& requests_;
  Histogram& duration_;
  Histogram& batch_size_;
  Gauge& queue_depth_;
  Counter& hits_;
  Counter& misses_;
  Counter& evictions_;
  Counter& halo_bytes_;
  Counter& spill_bytes_;
  std::array<Histogram*, kStages.size()> stages_{};
};

// Read from the device at each scrape.
struct DeviceMetrics {
  DeviceMetrics(Families& families, Device& watched)
      : device(watched),
        labels{{"device", device.name()}},
        used(families.gauge("device_memory_bytes", "Packed weights, activations and scratch.")
                 .Add(labels)),
        peak(
            families.gauge("device_memory_peak_bytes", "The most memory held so far.").Add(labels)),
        busy(families.counter("device_busy_seconds_total", "Time spent computing.").Add(labels)) {
    families.gauge("device_memory_limit_bytes", "The most memory that may be held.")
        .Add(labels, static_cast<double>(device.memory().limit()));
  }

  void update() const {
    used.Set(static_cast<double>(device.memory().used()));
    peak.Set(static_cast<double>(device.memory().peak()));
    busy.Increment(device.stream().busy_seconds() - busy.Value());
  }

  Device& device;
  Labels labels;
  Gauge& used;
  Gauge& peak;
  Counter& busy;
};

}  // namespace

struct Metrics::State : prometheus::Collectable {
  explicit State(const std::vector<Device*>& watched) {
    for (Device* device : watched) devices.emplace_back(families, *device);
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    {
      const std::scoped_lock lock(mutex);
      for (const DeviceMetrics& device : devices) device.update();
    }
    return families.registry.Collect();
  }

  Families families;
  std::vector<DeviceMetrics> devices;
  mutable std::mutex mutex;
  std::map<std::pair<std::string, std::string>, PrometheusModelMetrics> models;
  std::unique_ptr<prometheus::Exposer> exposer;
};

Metrics::Metrics(const std::vector<Device*>& devices) : state_(std::make_shared<State>(devices)) {}

// Stopped from here, or a scrape under way could be the last owner and have to join itself.
Metrics::~Metrics() { state_->exposer.reset(); }

ModelMetrics& Metrics::of_model(const std::string& name, const std::string& version) {
  const std::scoped_lock lock(state_->mutex);
  const Labels labels = {{"model", name}, {"version", version}};
  return state_->models.try_emplace({name, version}, state_->families, labels).first->second;
}

int Metrics::expose(const std::string& address) {
  try {
    state_->exposer = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    fail(Code::Unavailable,
         "cannot listen on {} for metrics; if the port is taken, set --metrics-port", address);
  }
  state_->exposer->RegisterCollectable(state_);
  return state_->exposer->GetListeningPorts().front();
}

std::string_view name_of(Code code) {
  constexpr std::array kNames = {"INVALID_ARGUMENT",   "NOT_FOUND",   "UNIMPLEMENTED",
                                 "RESOURCE_EXHAUSTED", "UNAVAILABLE", "CANCELLED",
                                 "DEADLINE_EXCEEDED",  "INTERNAL",    "RESOURCE_EXHAUSTED"};
  return kNames[std::to_underlying(code)];
}

}  // namespace convserve
