#pragma once

#include <vector>

#include "sharding/pass.h"

namespace convserve {

// A node's rows in one band. Its row buffer starts at `first` and ends with the fresh rows.
struct BufferedRows {
  int64_t first = 0;
  Interval fresh;
  // The first row that a later band still reads.
  int64_t first_kept = 0;

  Interval held() const { return {first, fresh.end}; }
  Interval kept() const { return {first_kept, fresh.end}; }
};

// For each node of a pass.
using Band = std::vector<BufferedRows>;

// How fast each node of a pass moves down its tensor, whatever the band's height.
struct Pace {
  explicit Pace(const Pass& pass);

  // The rows that any sink depends on.
  std::vector<Interval> needed;
  // Rows for each row of the pass's first tensor; zero for a node without rows.
  std::vector<double> rates;
  // The rows of that tensor after which every stride repeats, and after which all is done.
  int64_t period = 1;
  int64_t length = 1;
};

// Every node advances at its own steady rate, just far enough ahead of its readers. Those with a
// lead start before the sinks do, so the first band is no larger than the rest. The rule stands for
// the whole schedule, which therefore takes no more room for a taller image.
class BandCursor {
 public:
  // The pass must outlive it.
  BandCursor(const Pass& pass, int64_t band_rows);

  // Moves to the next band, the first included. False when the sinks have every row.
  bool next();
  const Band& band() const { return band_; }
  // At most.
  int64_t band_count() const { return end_ - start_; }
  // Bands before the sinks start.
  int64_t lead_in() const { return -start_; }
  // From 0 to 1, not counting the current band.
  double progress() const;

 private:
  int64_t rows_by(size_t node, int64_t time) const;
  void find_leads();
  void advance_rows();
  void drop_rows();

  const Pass& pass_;
  RowFootprints footprints_;
  Pace pace_;
  int64_t band_rows_;
  // The row that each node has reached at time 0; none for one that waits until it is asked.
  std::vector<std::optional<int64_t>> leads_;
  int64_t start_ = 0;
  int64_t end_ = 0;
  int64_t time_ = 0;
  Band band_;
};

}  // namespace convserve
