#include "sharding/passes.h"

#include <algorithm>
#include <map>

namespace convserve {
namespace {

using Step = PassOutline::Step;

// Writing a spill file and reading it back, each.
constexpr double kDiskBytesPerSecond = 1.5e9;

class PassCutter {
 public:
  PassCutter(const Graph& graph, const Speed& speed, int64_t cheap_bytes)
      : graph_(graph),
        speed_(speed),
        cheap_bytes_(cheap_bytes),
        axes_(choose_split_axes(graph)),
        levels_(graph.nodes.size()),
        store_of_(graph.nodes.size()),
        last_computed_(graph.nodes.size()) {}

  Passes run() && {
    find_levels();
    add_first_stores();
    size_t count = 1;
    for (const Store& store : result_.stores) count = std::max(count, store.first_pass + 1);
    std::vector<std::vector<bool>> computed;
    computed.reserve(count);
    for (size_t pass = 0; pass < count; ++pass) computed.push_back(choose_computed(pass));
    for (size_t pass = 0; pass < count; ++pass) build(pass, computed[pass]);
    return std::move(result_);
  }

 private:
  const Node& node(ValueId id) const { return graph_.nodes[id]; }

  bool needs_row_buffer(ValueId id) const {
    return id != kAbsent && graph_.constant(id) == nullptr && node(id).type.bytes() > 0;
  }

  bool is_barrier(ValueId id) const {
    const auto* reduce = graph_.op<Reduce>(id);
    if (reduce == nullptr) {
      return graph_.op<Moments>(id) != nullptr && needs_row_buffer(node(id).inputs[0]);
    }
    const std::optional<size_t> rows = axes_[node(id).inputs[0]].row;
    return rows && reduce->reduced[*rows] && reduce->kind != Reduce::Kind::ArgMax &&
           reduce->kind != Reduce::Kind::ArgMin;
  }

  // Whether the node can follow a few rows behind this input, in the same pass.
  bool keeps_pace(ValueId id, size_t input) const {
    const ValueId from = node(id).inputs[input];
    if (is_barrier(from)) return false;
    // Parts that follow one another down the rows would hold up whatever they share.
    const auto* concat = graph_.op<Concat>(id);
    if (concat != nullptr && axes_[id].row == concat->axis) return false;
    return is_barrier(id) || !axes_[from].row ||
           axis_read(graph_, id, input, axes_[id].row) == axes_[from].row;
  }

  // The first pass in which each node can be computed.
  void find_levels() {
    for (ValueId id = 0; id < levels_.size(); ++id) {
      for (size_t input = 0; input < node(id).inputs.size(); ++input) {
        const ValueId from = node(id).inputs[input];
        if (!needs_row_buffer(from) || graph_.op<Input>(from) != nullptr) continue;
        levels_[id] = std::max(levels_[id], levels_[from] + (keeps_pace(id, input) ? 0 : 1));
      }
    }
  }

  size_t add_store(Store::Kind kind, ValueId id, size_t pass, size_t port = 0) {
    result_.stores.push_back({kind, id, port, pass, pass, axes_[id], {}});
    return result_.stores.size() - 1;
  }

  void add_first_stores() {
    result_.stores.resize(graph_.inputs.size());
    for (ValueId id = 0; id < levels_.size(); ++id) {
      if (const auto* input = graph_.op<Input>(id)) {
        result_.stores[input->index] = {.value = id, .port = input->index};
        store_of_[id] = input->index;
      } else if (is_barrier(id)) {
        store_of_[id] = add_store(Store::Kind::Statistic, id, levels_[id]);
      }
      for (size_t input = 0; input < node(id).inputs.size(); ++input) {
        const ValueId from = node(id).inputs[input];
        if (needs_row_buffer(from) && !store_of_[from] && !keeps_pace(id, input)) {
          store_of_[from] = add_store(Store::Kind::Spilled, from, levels_[from]);
        }
      }
    }
    for (size_t port = 0; port < graph_.outputs.size(); ++port) {
      const ValueId id = graph_.outputs[port].value;
      if (!needs_row_buffer(id)) continue;
      // A barrier's result leaves in the pass after it.
      add_store(Store::Kind::Output, id, levels_[id] + (is_barrier(id) ? 1 : 0), port);
    }
  }

  bool is_stored_before(ValueId id, size_t pass) const {
    const std::optional<size_t> index = store_of_[id];
    if (!index) return false;
    const Store& store = result_.stores[*index];
    return store.kind == Store::Kind::Input || store.first_pass < pass;
  }

  double seconds_to_move(ValueId id) const {
    const int64_t bytes = node(id).type.bytes();
    return static_cast<double>(bytes) /
           (bytes <= cheap_bytes_ ? speed_.bytes_per_second : kDiskBytesPerSecond);
  }

  // For each value of an earlier pass, whether storing it would beat computing it again.
  std::vector<bool> worth_storing(size_t pass) const {
    std::vector<bool> is_worth(graph_.nodes.size());
    std::vector<double> seconds(graph_.nodes.size());
    for (ValueId id = 0; id < seconds.size(); ++id) {
      if (is_stored_before(id, pass)) {
        seconds[id] = seconds_to_move(id);
        continue;
      }
      seconds[id] = speed_.seconds_for(graph_, id);
      for (const ValueId from : node(id).inputs) {
        if (needs_row_buffer(from)) seconds[id] += seconds[from];
      }
      is_worth[id] = last_computed_[id] && 2 * seconds_to_move(id) <= seconds[id];
      if (is_worth[id]) seconds[id] = 2 * seconds_to_move(id);
    }
    return is_worth;
  }

  // What a store's sink takes.
  ValueId taken_by(const Store& store) const {
    return store.kind == Store::Kind::Statistic ? node(store.value).inputs[0] : store.value;
  }

  std::vector<bool> choose_computed(size_t pass) {
    const std::vector<bool> is_worth_storing = worth_storing(pass);
    std::vector<bool> needed(graph_.nodes.size());
    for (const Store& store : result_.stores) {
      if (store.is_written_in(pass)) {
        needed[taken_by(store)] = true;
      }
    }
    for (ValueId id = needed.size(); id-- > 0;) {
      if (needed[id] && is_worth_storing[id]) {
        store_of_[id] = add_store(Store::Kind::Spilled, id, last_computed_[id].value_or(0));
      }
      if (is_stored_before(id, pass)) needed[id] = false;
      if (!needed[id]) continue;
      last_computed_[id] = pass;
      for (const ValueId from : node(id).inputs) {
        if (needs_row_buffer(from)) needed[from] = true;
      }
    }
    return needed;
  }

  // The step that computes the value in this pass, or else one that loads it along `axes`.
  size_t step_giving(ValueId id, const SplitAxes& axes, size_t level, PassOutline& pass) {
    const auto found = std::ranges::find_if(pass.steps, [&](const Step& other) {
      return other.value == id && (other.role == PassRole::Compute ||
                                   (other.role == PassRole::Load && other.axes == axes));
    });
    if (found != pass.steps.end()) return found - pass.steps.begin();
    const size_t store = store_of_[id].value_or(0);
    result_.stores[store].last_pass = level;
    pass.steps.push_back({.role = PassRole::Load, .value = id, .axes = axes, .store = store});
    return pass.steps.size() - 1;
  }

  void add_compute(ValueId id, size_t level, PassOutline& pass) {
    Step added{.value = id, .axes = axes_[id]};
    for (const ValueId from : node(id).inputs) {
      const size_t input = added.sources.size();
      PassOutline::Source& source = added.sources.emplace_back(from);
      if (!needs_row_buffer(from)) continue;
      SplitAxes along{axis_read(graph_, id, input, added.axes.row),
                      axis_read(graph_, id, input, added.axes.column)};
      if (along.column == along.row) along.column.reset();
      source.step = step_giving(from, along, level, pass);
    }
    pass.steps.push_back(std::move(added));
  }

  void add_sink(size_t index, size_t level, PassOutline& pass) {
    const Store& store = result_.stores[index];
    const ValueId taken = taken_by(store);
    const size_t source = step_giving(taken, axes_[taken], level, pass);
    pass.steps.push_back(
        {.role = store.kind == Store::Kind::Statistic ? PassRole::Reduce : PassRole::Save,
         .value = store.value,
         .axes = axes_[taken],
         .sources = {{taken, source}},
         .store = index});
  }

  void build(size_t level, const std::vector<bool>& computed) {
    std::multimap<ValueId, size_t> sinks;
    for (size_t index = 0; index < result_.stores.size(); ++index) {
      const Store& store = result_.stores[index];
      if (store.is_written_in(level)) {
        sinks.emplace(taken_by(store), index);
      }
    }
    PassOutline& pass = result_.passes.emplace_back();
    for (ValueId id = 0; id < computed.size(); ++id) {
      if (computed[id]) add_compute(id, level, pass);
      for (auto [sink, end] = sinks.equal_range(id); sink != end; ++sink) {
        add_sink(sink->second, level, pass);
      }
    }
  }

  const Graph& graph_;
  const Speed& speed_;
  const int64_t cheap_bytes_;
  const std::vector<SplitAxes> axes_;
  std::vector<size_t> levels_;
  std::vector<std::optional<size_t>> store_of_;
  std::vector<std::optional<size_t>> last_computed_;
  Passes result_;
};

}  // namespace

PassOutline PassOutline::as_a_whole() const {
  PassOutline whole{.is_banded = false};
  // A store that the bands would load along different axes is loaded once.
  std::map<size_t, size_t> loads;
  std::vector<size_t> moved_to;
  for (Step step : steps) {
    const size_t next = whole.steps.size();
    const bool loads_it = step.role == PassRole::Load;
    moved_to.push_back(loads_it ? loads.try_emplace(step.store, next).first->second : next);
    if (moved_to.back() != next) continue;
    step.axes = {};
    for (Source& source : step.sources) {
      source.step = source.step.transform([&](size_t before) { return moved_to[before]; });
    }
    whole.steps.push_back(std::move(step));
  }
  return whole;
}

Passes as_one_pass(const Graph& graph) {
  Passes result{.stores = std::vector<Store>(graph.inputs.size())};
  PassOutline& pass = result.passes.emplace_back(PassOutline{.is_banded = false});
  std::map<ValueId, std::optional<size_t>> steps;
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.constant(id) != nullptr) continue;
    Step step{.value = id};
    for (const ValueId from : graph.nodes[id].inputs) step.sources.emplace_back(from, steps[from]);
    if (const auto* input = graph.op<Input>(id)) {
      result.stores[input->index] = {.value = id, .port = input->index};
      step = {.role = PassRole::Load, .value = id, .store = input->index};
    }
    steps[id] = pass.steps.size();
    pass.steps.push_back(std::move(step));
  }
  for (size_t port = 0; port < graph.outputs.size(); ++port) {
    const ValueId id = graph.outputs[port].value;
    pass.steps.push_back({PassRole::Save, id, {}, {{id, steps[id]}}, result.stores.size()});
    result.stores.push_back({Store::Kind::Output, id, port});
  }
  return result;
}

Passes cut_into_passes(const Graph& graph, const Speed& speed, int64_t cheap_bytes) {
  return PassCutter(graph, speed, cheap_bytes).run();
}

Op partial_op(const Op& barrier) {
  const auto* reduce = std::get_if<Reduce>(&barrier);
  if (reduce == nullptr) return Moments{};
  Reduce partial = *reduce;
  partial.keep_dims = true;
  if (partial.kind == Reduce::Kind::Mean) partial.kind = Reduce::Kind::Sum;
  return partial;
}

TensorType partial_type(const Op& barrier, Shape box_extents) {
  const auto* reduce = std::get_if<Reduce>(&barrier);
  for (size_t axis = 0; axis < box_extents.size(); ++axis) {
    if (reduce != nullptr ? reduce->reduced[axis] : axis >= 2) box_extents[axis] = 1;
  }
  if (reduce == nullptr) box_extents[0] *= 2;
  return {DType::Float64, std::move(box_extents)};
}

}  // namespace convserve
