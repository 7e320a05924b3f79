#include "backends/cpu/conv/direct.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/even_parts.h"
#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

constexpr int64_t kSamples = 16;
constexpr int64_t kSampleDepth = 32;

}  // namespace

DirectKernel::DirectKernel(const ConvGeometry& geometry, FusedEpilogue epilogue,
                           PackedFilters filters, const Machine& machine)
    : machine_(machine),
      given_(geometry),
      geometry_(geometry),
      epilogue_(std::move(epilogue)),
      filters_(std::move(filters)),
      filter_blocks_(filters_.blocks_for(geometry)),
      igemms_(filters_.igemms(machine.simd)),
      filters_stay_(filters_.floats * kFloatBytes <= machine.cache_bytes / 2),
      padding_(filter_blocks_.back().first_input + filters_.depth) {
  if (filters_.form.joins_columns) join_columns();
  join_rows();
  const std::vector<AxisPhase> across = phases_along(geometry_.columns, geometry_.is_transposed);
  for (const AxisPhase& rows : phases_along(geometry_.rows, geometry_.is_transposed)) {
    for (const AxisPhase& columns : across) {
      Phase& phase = phases_.emplace_back(rows, columns);
      for (const AxisPhase::Tap& y : rows.taps) {
        for (const AxisPhase::Tap& x : columns.taps) {
          phase.taps.push_back((y.number * geometry_.columns.taps) + x.number);
        }
      }
    }
  }
  choose_samples();
  if (DirectKernel::scratch_bytes() > machine.scratch_bytes) samples_.clear();
}

void DirectKernel::choose_samples() {
  const Microkernels& simd = machine_.simd;
  const auto wide = std::ranges::count(filter_blocks_, simd.most_vectors, &FilterBlock::vectors);
  if (geometry_.groups > 1 || !filters_.form.is_plain() || filters_.depth < kSampleDepth ||
      2 * wide <= best_sparse_blocks(simd)) {
    return;
  }
  // Steps of these irrational numbers spread evenly, whatever pattern the image has.
  const auto spread = [](int64_t i, double step, int64_t count) {
    return static_cast<int64_t>(std::fmod(0.5 + (static_cast<double>(i) * step), 1) *
                                static_cast<double>(count));
  };
  for (int64_t i = 0; i < kSamples; ++i) {
    samples_.push_back((i * geometry_.images / kSamples * geometry_.image_pitch) +
                       (spread(i, 0.8191725, geometry_.rows.inputs) * geometry_.rows.pitch) +
                       (spread(i, 0.6710436, geometry_.columns.inputs) * geometry_.columns.pitch) +
                       (spread(i, 0.5497005, filters_.depth / kSampleDepth) * kSampleDepth));
  }
}

double DirectKernel::cost_on(const float* input) const {
  if (samples_.empty() || !filters_.are_finite()) return 1;
  // One pixel only reads the weights, which goes faster from several blocks at once.
  if (geometry_.pixels() == 1) return 0;
  const Microkernels& simd = machine_.simd;
  std::array<const float*, kSamples> sources;
  std::ranges::transform(samples_, sources.begin(), [&](int64_t offset) { return input + offset; });
  std::array<uint64_t, kSamples> masks;
  const auto found =
      static_cast<double>(simd.find_nonzeros(sources, 0, kSampleDepth, masks.data()));
  const int64_t blocks = std::min(std::ssize(filter_blocks_), best_sparse_blocks(simd));
  // Finding the zeros takes about as long as one vector of filters.
  const double search = 1 / static_cast<double>(std::ssize(filter_blocks_) * simd.most_vectors);
  return std::min(search + sparse_cost(found / (kSamples * kSampleDepth), blocks, simd), 1.0);
}

std::vector<DirectKernel::AxisPhase> DirectKernel::phases_along(const ConvAxis& axis,
                                                                bool is_transposed) {
  const int64_t step = is_transposed ? axis.stride : 1;
  std::vector<AxisPhase> phases;
  for (int64_t first = 0; first < std::min(step, axis.outputs); ++first) {
    AxisPhase& phase = phases.emplace_back(first, step, ceil_divide(axis.outputs - first, step),
                                           axis.stride / step);
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t shift = (tap * axis.dilation) - axis.pad;
      if (is_transposed && (first - shift) % step != 0) continue;
      const int64_t offset = is_transposed ? (first - shift) / step : shift;
      const Interval inside = axis.inside(offset, phase.input_step, phase.count);
      if (inside.size() > 0) phase.taps.push_back({tap, offset, inside});
    }
  }
  return phases;
}

void DirectKernel::join_columns() {
  ConvAxis& columns = geometry_.columns;
  if (!geometry_.columns_lie_joined()) {
    columns.inputs = columns.reach();
    columns.pad = 0;
    columns.pitch = geometry_.inputs;
    geometry_.rows.pitch = checked_multiply(columns.inputs, columns.pitch);
    geometry_.image_pitch = checked_multiply(geometry_.rows.inputs, geometry_.rows.pitch);
    const int64_t bytes = checked_multiply(geometry_.images, geometry_.image_pitch) * kFloatBytes;
    staged_bytes_ = ceil_divide(bytes, kCacheLine) * kCacheLine;
  }
  columns.taps = 1;
}

// A pointwise layer whose rows follow one another is one long row, and so are its images.
void DirectKernel::join_rows() {
  ConvAxis& rows = geometry_.rows;
  ConvAxis& columns = geometry_.columns;
  const auto is_plain = [](const ConvAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.inputs == axis.outputs;
  };
  if (staged_bytes_ > 0 || !is_plain(rows) || !is_plain(columns)) return;
  if (rows.inputs > 1 && rows.pitch != columns.inputs * columns.pitch) return;
  columns.inputs = columns.outputs *= rows.inputs;
  rows = {};
  if (geometry_.image_pitch != columns.inputs * columns.pitch) return;
  columns.inputs = columns.outputs *= std::exchange(geometry_.images, 1);
}

// A block's inputs stay in cache while all of the filters pass, but it is never so small that the
// filters cannot be fetched in time. Where they stay too, small blocks keep the writes together.
DirectKernel::Cut DirectKernel::cut_for(int64_t threads, bool is_sparse) const {
  // In multiply-adds. An item of this size takes a few microseconds.
  constexpr int64_t kLeastForAnItem = 200'000;
  const Phase& largest = phases_.front();
  const int64_t pixels = geometry_.images * largest.rows.count * largest.columns.count;
  const int64_t filter_blocks = std::ssize(filter_blocks_);
  const int64_t cached = machine_.cache_bytes * 2 / 5 / (filters_.depth * kFloatBytes);
  const bool is_thin = filters_.taps * filters_.depth <= 32 && !epilogue_.has_late_steps();
  const int64_t small = int64_t{is_thin ? 192 : 96} * (machine_.has_large_caches() ? 2 : 1);
  int64_t count =
      ceil_divide(pixels, filters_stay_ ? small : std::clamp<int64_t>(cached, 128, 256));
  int64_t sets = filter_blocks;
  if (is_sparse) {
    sets = std::max(filter_blocks / best_sparse_blocks(machine_.simd),
                    ceil_divide(filter_blocks, most_sparse_blocks(machine_.simd)));
  }
  if (count > 1 ||
      (is_sparse ? sets < 2 * threads && sets % threads != 0 : !shares_evenly(sets, threads))) {
    const int64_t multiple = std::min(threads, ceil_divide(pixels, 12));
    count = ceil_divide(count, multiple) * multiple;
  }
  const int64_t rows = igemms_.most_rows[filter_blocks_.front().vectors];
  int64_t size = ceil_divide(pixels, count);
  if (count > threads) size = ceil_divide(size, rows) * rows;
  if (!is_sparse) {
    const int64_t work = size * filters_.taps * filters_.depth * geometry_.channels.size();
    sets = std::min(std::max(work / kLeastForAnItem, count < threads ? 2 * threads : 1), sets);
  }
  return {ceil_divide(pixels, size), size, sets};
}

std::string DirectKernel::name() const {
  return text("{}:{}", filters_.form.runs_along_depth ? "dot" : "direct", machine_.simd.name);
}

int64_t DirectKernel::table_bytes(const Cut& cut) const {
  return ceil_divide((filters_.taps + 1) * cut.pixels * 8, kCacheLine) * kCacheLine;
}

int64_t DirectKernel::thread_bytes(const Cut& cut) const {
  return table_bytes(cut) +
         (samples_.empty() ? 0 : Nonzeros::bytes(filters_, cut.pixels, machine_.simd));
}

int64_t DirectKernel::scratch_bytes() const {
  return staged_bytes_ + machine_.most_for_any_team([&](int threads) {
    return threads * std::max(thread_bytes(cut_for(threads, /*is_sparse=*/false)),
                              thread_bytes(cut_for(threads, /*is_sparse=*/true)));
  });
}

void DirectKernel::gather_pixels(const float* from, int64_t count, float* to) const {
  const int64_t channels = geometry_.inputs;
  const int64_t pitch = given_.columns.pitch;
  if (given_.channel_pitch == 1 && pitch == channels) {
    std::copy_n(from, count * channels, to);
  } else if (pitch == 1) {
    machine_.simd.transpose({from, given_.channel_pitch}, {to, channels}, channels, count);
  } else {
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t x = 0; x < count; ++x) {
        to[(x * channels) + c] = from[(x * pitch) + (c * given_.channel_pitch)];
      }
    }
  }
}

void DirectKernel::stage(Team team, const float* input, float* staged) const {
  const int64_t channels = geometry_.inputs;
  const ConvAxis& from = given_.columns;
  const Interval held =
      Interval{from.pad, from.pad + from.inputs}.clipped(geometry_.columns.inputs);
  const int64_t rows = geometry_.rows.inputs;
  team.for_ranges(geometry_.images * rows, geometry_.rows.pitch, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      float* const to = staged + (row * geometry_.rows.pitch);
      std::fill(to, to + (held.begin * channels), 0.0F);
      std::fill(to + (held.end * channels), to + geometry_.rows.pitch, 0.0F);
      const int64_t start = (row / rows * given_.image_pitch) + (row % rows * given_.rows.pitch) +
                            ((held.begin - from.pad) * from.pitch);
      gather_pixels(input + start, held.size(), to + (held.begin * channels));
    }
  });
}

void DirectKernel::fill_run(const float* image, const Phase& phase, int64_t y, Interval columns,
                            const float** sources, int64_t pitch) const {
  const int64_t step = phase.columns.input_step * geometry_.columns.pitch;
  for (const AxisPhase::Tap& down : phase.rows.taps) {
    const bool is_inside = y >= down.inside.begin && y < down.inside.end;
    const int64_t row = ((y * phase.rows.input_step) + down.offset) * geometry_.rows.pitch;
    for (const AxisPhase::Tap& across : phase.columns.taps) {
      const int64_t begin = std::max(across.inside.begin, columns.begin);
      const int64_t end = is_inside ? std::min(across.inside.end, columns.end) : begin;
      if (end - begin != columns.size()) std::fill_n(sources, columns.size(), padding_.data());
      if (begin < end) {
        const int64_t offset = row + (across.offset * geometry_.columns.pitch) + (begin * step);
        fill_steps(sources + (begin - columns.begin), end - begin, image + offset, step);
      }
      sources += pitch;
    }
  }
}

void DirectKernel::fill_table(const float* input, const Phase& phase, int64_t block,
                              Table& table) const {
  const int64_t height = phase.rows.count;
  const int64_t width = phase.columns.count;
  const int64_t first = table.first = block * table.pitch;
  table.count = std::clamp<int64_t>((geometry_.images * height * width) - first, 0, table.pitch);
  for (int64_t done = 0; done < table.count;) {
    const int64_t row = (first + done) / width;
    const int64_t x = (first + done) % width;
    const int64_t image = row / height;
    const int64_t y = row % height;
    const int64_t count = std::min(width - x, table.count - done);
    fill_run(input + (image * geometry_.image_pitch), phase, y, {x, x + count},
             table.sources + done, table.pitch);
    const int64_t output_row =
        (image * geometry_.rows.outputs) + phase.rows.first + (y * phase.rows.step);
    const int64_t step = phase.columns.step;
    fill_steps(table.pixels + done, count,
               (output_row * geometry_.columns.outputs) + phase.columns.first + (x * step), step);
    done += count;
  }
}

// The next block's pixels mostly follow this one's, and its last tap reads what is new.
Lookahead DirectKernel::next_block(const Phase& phase, const Table& table,
                                   const BoundEpilogue& epilogue) const {
  Lookahead lookahead;
  if (!looks_ahead() || phase.taps.empty() || table.count == 0) return lookahead;
  const int64_t last = table.count - 1;
  const int64_t step = phase.columns.input_step * geometry_.columns.pitch;
  const float* const read = table.sources[((std::ssize(phase.taps) - 1) * table.pitch) + last];
  if (read != padding_.data() && step > 0) lookahead.add(read, step, table.count * step);
  if (phase.columns.first == 0) {
    epilogue.look_ahead(table.pixels[last] + 1, table.count * phase.columns.step, lookahead);
  }
  const int64_t parts = ceil_divide(table.count, igemms_.most_rows[filter_blocks_[0].vectors]);
  lookahead.spread_over(parts * std::ssize(filter_blocks_) * std::ssize(phase.taps) *
                        filters_.depth);
  return lookahead;
}

PixelTable DirectKernel::pixel_table(const Phase& phase, const Table& table) const {
  PixelTable pixels{table.pixels, table.count, table.sources,
                    table.pitch,  phase.taps,  padding_.data()};
  const auto is_inside = [](const AxisPhase& axis) {
    return axis.taps.size() == 1 && axis.taps[0].inside.size() == axis.count;
  };
  if (geometry_.is_transposed || filters_.taps > 1 || !is_inside(phase.rows) ||
      !is_inside(phase.columns)) {
    return pixels;
  }
  pixels.source_step = phase.columns.input_step * geometry_.columns.pitch;
  // Such pixels all fall in one set of the first-level cache, where fetching the next group of
  // them, as a run does, would evict the current one.
  constexpr int64_t kBytesOfACacheWay = 4096;
  if (pixels.source_step * kFloatBytes % kBytesOfACacheWay == 0) return pixels;
  const int64_t length = phase.columns.count;
  // Shorter runs would mostly be cut by their ends.
  if (length < std::min<int64_t>(table.count, 48)) return pixels;
  pixels.run_length = length;
  pixels.run_offset = table.first % length;
  return pixels;
}

std::span<const FilterBlock> DirectKernel::multiply_sparse(const PixelTable& pixels,
                                                           const Nonzeros& nonzeros, double density,
                                                           std::span<const FilterBlock> set,
                                                           const BoundEpilogue& epilogue) const {
  const auto wide = std::ranges::count(set, machine_.simd.most_vectors, &FilterBlock::vectors);
  if (wide == 0 || (pixels.count > 1 && sparse_cost(density, wide, machine_.simd) >= 1)) return set;
  nonzeros.multiply(pixels, set.first(wide), epilogue.destination());
  return set.subspan(wide);
}

void DirectKernel::run(const KernelArguments& arguments) const {
  const BoundEpilogue epilogue = epilogue_.bind(arguments);
  const Team team = arguments.team.for_work(given_.work());
  const float* input = floats(arguments.inputs[0]);
  const bool is_sparse = cost_on(input) < 1;
  const Cut cut = cut_for(team.size(), is_sparse);
  if (staged_bytes_ > 0) {
    stage(team, input, floats(arguments.scratch));
    input = floats(arguments.scratch);
  }
  const int64_t phases = std::ssize(phases_);
  const auto start_of = [&](int64_t set) {
    return filter_blocks_.begin() + (set * std::ssize(filter_blocks_) / cut.sets);
  };
  team.share_out(cut.blocks * phases * cut.sets, [&](Team::Cursor& cursor) {
    std::byte* const memory =
        arguments.scratch_of(cursor.thread(), thread_bytes(cut), staged_bytes_);
    Table table{reinterpret_cast<int64_t*>(memory),
                reinterpret_cast<const float**>(memory) + cut.pixels, cut.pixels};
    Nonzeros nonzeros(filters_, is_sparse ? cut.pixels : 0, machine_.simd,
                      memory + table_bytes(cut));
    int64_t filled = -1;
    PixelTable pixels{};
    std::optional<double> density;
    const auto density_of = [&](const Phase& phase) -> std::optional<double> {
      if (!is_sparse || table.count == 0 || phase.taps.empty()) return std::nullopt;
      return nonzeros.find(pixels);
    };
    Lookahead lookahead;
    while (const std::optional<int64_t> item = cursor.next()) {
      if (const int64_t part = *item / cut.sets; filled != part) {
        const Phase& phase = phases_[part % phases];
        table.is_first = std::exchange(filled, part) < 0;
        fill_table(input, phase, part / phases, table);
        pixels = pixel_table(phase, table);
        lookahead = next_block(phase, table, epilogue);
        density = density_of(phase);
      }
      if (table.count == 0) continue;
      const std::span set(start_of(*item % cut.sets), start_of((*item % cut.sets) + 1));
      const std::span<const FilterBlock> dense =
          density ? multiply_sparse(pixels, nonzeros, *density, set, epilogue) : set;
      Lookahead* const ahead = looks_ahead() && !table.is_first ? &lookahead : nullptr;
      for (const FilterBlock& block : dense)
        multiply_filter_block(pixels, filters_, block, epilogue, machine_.simd, ahead);
      const int64_t first = set.front().first_output;
      epilogue.apply_late_steps(
          {table.pixels, table.count, first, set.back().first_output + set.back().outputs - first});
    }
  });
}

}  // namespace convserve::cpu
