#include "sharding/bands.h"

#include <algorithm>
#include <cmath>

namespace convserve {
namespace {

// Keeps a product such as 3 x (1/3) on the whole number that it stands for.
constexpr double kRounding = 1e-6;

// Gives a rate to every node that is joined to `seed` by rows, in either direction.
void spread_rate(const Pass& pass, size_t seed, std::vector<double>& rates) {
  for (bool has_spread = true; has_spread;) {
    has_spread = false;
    for (size_t n = seed; n < pass.nodes.size(); ++n) {
      const PassNode& node = pass.nodes[n];
      for (const Read& read : node.reads) {
        if (!node.axes.row || !pass.nodes[read.node].axes.row) continue;
        double& source_rate = rates[read.node];
        if ((rates[n] == 0) == (source_rate == 0)) continue;
        if (rates[n] == 0) rates[n] = source_rate * read.scale;
        if (source_rate == 0) source_rate = rates[n] / read.scale;
        has_spread = true;
      }
    }
  }
}

int64_t rounded_up(double value) { return static_cast<int64_t>(std::ceil(value - kRounding)); }

}  // namespace

Pace::Pace(const Pass& pass) : needed(pass.nodes.size()), rates(pass.nodes.size()) {
  RowFootprints footprints(pass);
  for (size_t n = pass.nodes.size(); n-- > 0;) {
    const PassNode& node = pass.nodes[n];
    if (node.is_sink()) needed[n] = {0, node.height()};
    for (const Read& read : node.reads) {
      needed[read.node] = hull(needed[read.node], footprints.rows_read(n, read, needed[n]));
    }
  }
  int64_t first_height = 0;
  for (size_t n = 0; n < pass.nodes.size(); ++n) {
    const PassNode& node = pass.nodes[n];
    if (!node.axes.row) continue;
    if (first_height == 0) first_height = node.height();
    if (rates[n] == 0) {
      rates[n] = static_cast<double>(node.height()) / static_cast<double>(first_height);
      spread_rate(pass, n, rates);
    }
    period = std::max<int64_t>(period, std::llround(1 / rates[n]));
    length = std::max(length, rounded_up(static_cast<double>(needed[n].size()) / rates[n]));
  }
}

BandCursor::BandCursor(const Pass& pass, int64_t band_rows)
    : pass_(pass),
      footprints_(pass),
      pace_(pass),
      band_rows_(band_rows),
      leads_(pass.nodes.size()),
      end_(ceil_divide(pace_.length, band_rows) + 1) {
  find_leads();
  for (size_t n = 0; n < pass.nodes.size(); ++n) {
    const int64_t first = pace_.needed[n].begin;
    band_.push_back({first, {first, first}, first});
    if (!leads_[n] || pace_.rates[n] == 0) continue;
    const auto ahead = static_cast<double>(leads_[n].value_or(0) - first);
    start_ =
        std::min(start_, 1 - rounded_up(ahead / (pace_.rates[n] * static_cast<double>(band_rows))));
  }
  time_ = start_ - 1;
}

int64_t BandCursor::rows_by(size_t node, int64_t time) const {
  const Interval needed = pace_.needed[node];
  const std::optional<int64_t> lead = leads_[node];
  if (!lead || (pace_.rates[node] == 0 && time < 0)) return needed.begin;
  const double moved = pace_.rates[node] * static_cast<double>(band_rows_ * time);
  return std::clamp(*lead - rounded_up(-moved), needed.begin, needed.end);
}

// A reader with a coarser stride asks in bursts, so the lead is taken over one period of them.
void BandCursor::find_leads() {
  constexpr int64_t kMostProbes = 64;
  const int64_t probes = std::min(ceil_divide(pace_.period, band_rows_) + 1, kMostProbes);
  for (size_t n = pass_.nodes.size(); n-- > 0;) {
    const PassNode& node = pass_.nodes[n];
    if (node.is_sink()) {
      leads_[n] =
          std::max<int64_t>(rounded_up(pace_.rates[n] * static_cast<double>(band_rows_)), 1);
    }
    for (const Read& input : node.reads) {
      const size_t source = input.node;
      for (int64_t time = 0; pace_.rates[source] > 0 && time < probes; ++time) {
        const Interval read =
            footprints_.rows_read(n, input, {pace_.needed[n].begin, rows_by(n, time)});
        if (read.size() == 0) continue;
        const double moved = pace_.rates[source] * static_cast<double>(band_rows_ * time);
        const int64_t lead = read.end + rounded_up(-moved);
        leads_[source] = std::max(leads_[source].value_or(lead), lead);
      }
    }
  }
}

void BandCursor::advance_rows() {
  for (BufferedRows& rows : band_) {
    rows.first = rows.first_kept;
    rows.fresh.begin = rows.fresh.end;
  }
  for (size_t n = pass_.nodes.size(); n-- > 0;) {
    const PassNode& node = pass_.nodes[n];
    Interval& fresh = band_[n].fresh;
    fresh.end = std::max(fresh.end, rows_by(n, time_));
    for (const Read& input : node.reads) {
      const Interval read = footprints_.rows_read(n, input, fresh);
      int64_t& reached = band_[input.node].fresh.end;
      if (read.size() > 0) reached = std::max(reached, read.end);
    }
  }
  // A sink takes rows as soon as they exist, so that none wait in a row buffer for its sake.
  for (size_t n = 0; n < pass_.nodes.size(); ++n) {
    const PassNode& node = pass_.nodes[n];
    if (node.is_sink()) band_[n].fresh.end = band_[node.reads[0].node].fresh.end;
  }
}

void BandCursor::drop_rows() {
  for (size_t n = 0; n < pass_.nodes.size(); ++n) {
    const PassNode& node = pass_.nodes[n];
    band_[n].first_kept = band_[n].fresh.end;
    const Interval remaining{band_[n].fresh.end, pace_.needed[n].end};
    for (const Read& input : node.reads) {
      const Interval read = footprints_.rows_read(n, input, remaining);
      int64_t& first_kept = band_[input.node].first_kept;
      if (read.size() > 0) first_kept = std::min(first_kept, read.begin);
    }
  }
}

bool BandCursor::next() {
  bool is_done = true;
  for (size_t n = 0; n < pass_.nodes.size(); ++n) {
    if (pass_.nodes[n].is_sink() && band_[n].fresh.end < pace_.needed[n].end) is_done = false;
  }
  if (is_done) return false;
  ++time_;
  advance_rows();
  drop_rows();
  return true;
}

double BandCursor::progress() const {
  return std::clamp(static_cast<double>(time_ - start_) / static_cast<double>(band_count()), 0.0,
                    1.0);
}

}  // namespace convserve
