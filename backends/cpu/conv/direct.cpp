#include "backends/cpu/conv/direct.h"

#include <algorithm>

#include "backends/cpu/conv/igemm.h"
#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

CONVSERVE_VECTORIZED void interleave(const float* from, int64_t pixel_pitch, int64_t channel_pitch,
                                     int64_t pixels, int64_t channels, float* to) {
  if (channel_pitch == 1 && pixel_pitch == channels) {
    std::copy_n(from, pixels * channels, to);
  } else if (channels == 3 && pixel_pitch == 1) {
    // The usual image; with these two known, the loop is vectorised.
#pragma omp simd
    for (int64_t x = 0; x < pixels; ++x) {
      to[3 * x] = from[x];
      to[(3 * x) + 1] = from[x + channel_pitch];
      to[(3 * x) + 2] = from[x + (2 * channel_pitch)];
    }
  } else {
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t x = 0; x < pixels; ++x) {
        to[(x * channels) + c] = from[(x * pixel_pitch) + (c * channel_pitch)];
      }
    }
  }
}

// Writes first, first + step, ...
template <class T>
void fill_steps(T* to, int64_t count, T first, int64_t step) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = first + (i * step);
}

}  // namespace

DirectKernel::DirectKernel(const ConvGeometry& geometry, FusedEpilogue epilogue,
                           PackedFilters filters, const Machine& machine)
    : machine_(machine),
      given_(geometry),
      geometry_(geometry),
      epilogue_(std::move(epilogue)),
      filters_(std::move(filters)),
      igemms_(filters_.igemms(machine.simd)),
      filters_stay_(filters_.floats * kFloatBytes <= machine.cache_bytes / 2),
      padding_(filters_.filter_blocks.back().first_input + filters_.depth) {
  if (filters_.form.joins_columns) join_columns();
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

// A block's inputs stay in cache while all of the filters pass, but it is never so small that the
// filters cannot be fetched in time. Where they stay too, small blocks keep the writes together.
DirectKernel::Blocks DirectKernel::cut_into_blocks(int64_t threads) const {
  const Phase& largest = phases_.front();
  const int64_t pixels = geometry_.images * largest.rows.count * largest.columns.count;
  const int64_t pixel_bytes = filters_.depth * kFloatBytes;
  const int64_t cached = machine_.cache_bytes * 2 / 5 / pixel_bytes;
  int64_t count = ceil_divide(pixels, filters_stay_ ? 96 : std::clamp<int64_t>(cached, 128, 256));
  const bool has_filters_for_all = std::ssize(filters_.filter_blocks) >= 2 * threads;
  if (count > 1 || !has_filters_for_all) {
    const int64_t multiple = std::min(threads, ceil_divide(pixels, 12));
    count = ceil_divide(count, multiple) * multiple;
  }
  const int64_t rows = igemms_.most_rows[filters_.filter_blocks.front().vectors];
  int64_t size = ceil_divide(pixels, count);
  if (count > 1) size = ceil_divide(size, rows) * rows;
  return {ceil_divide(pixels, size), size};
}

std::string DirectKernel::name() const {
  return text("{}:{}", filters_.form.runs_along_depth ? "dot" : "direct", machine_.simd.name);
}

int64_t DirectKernel::table_bytes(const Blocks& blocks) const {
  return ceil_divide((filters_.taps + 1) * blocks.pixels * 8, kCacheLine) * kCacheLine;
}

int64_t DirectKernel::scratch_bytes() const {
  return staged_bytes_ + machine_.most_for_any_team([&](int threads) {
    return threads * table_bytes(cut_into_blocks(threads));
  });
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
      interleave(input + start, from.pitch, given_.channel_pitch, held.size(), channels,
                 to + (held.begin * channels));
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
  const int64_t first = block * table.pitch;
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
  if (!filters_stay_ || phase.taps.empty() || table.count == 0) return lookahead;
  const int64_t last = table.count - 1;
  const int64_t step = phase.columns.input_step * geometry_.columns.pitch;
  const float* const read = table.sources[((std::ssize(phase.taps) - 1) * table.pitch) + last];
  if (read != padding_.data() && step > 0) lookahead.add(read, step, table.count * step);
  if (phase.columns.first == 0) {
    epilogue.look_ahead(table.pixels[last] + 1, table.count * phase.columns.step, lookahead);
  }
  const int64_t parts =
      ceil_divide(table.count, igemms_.most_rows[filters_.filter_blocks[0].vectors]);
  lookahead.spread_over(parts * std::ssize(filters_.filter_blocks) * std::ssize(phase.taps) *
                        filters_.depth);
  return lookahead;
}

void DirectKernel::run(const KernelArguments& arguments) const {
  const BoundEpilogue epilogue = epilogue_.bind(arguments);
  const Team team = arguments.team.for_work(given_.work());
  const Blocks blocks = cut_into_blocks(team.size());
  const float* input = floats(arguments.inputs[0]);
  if (staged_bytes_ > 0) {
    stage(team, input, floats(arguments.scratch));
    input = floats(arguments.scratch);
  }
  const int64_t filter_blocks = std::ssize(filters_.filter_blocks);
  const int64_t phases = std::ssize(phases_);
  team.share_out(blocks.count * phases * filter_blocks, [&](Team::Cursor& cursor) {
    std::byte* const memory =
        arguments.scratch + staged_bytes_ + (cursor.thread() * table_bytes(blocks));
    Table table{reinterpret_cast<int64_t*>(memory),
                reinterpret_cast<const float**>(memory) + blocks.pixels, blocks.pixels};
    int64_t filled = -1;
    Lookahead lookahead;
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t part = *item / filter_blocks;
      const Phase& phase = phases_[part % phases];
      if (filled != part) {
        table.is_first = std::exchange(filled, part) < 0;
        fill_table(input, phase, part / phases, table);
        lookahead = next_block(phase, table, epilogue);
      }
      if (table.count == 0) continue;
      const bool has_filters_cached = filters_stay_ && !table.is_first;
      multiply_filter_block(
          {table.pixels, table.count, table.sources, table.pitch, phase.taps, padding_.data()},
          filters_, filters_.filter_blocks[*item % filter_blocks], epilogue, machine_.simd,
          has_filters_cached ? &lookahead : nullptr);
    }
  });
}

}  // namespace convserve::cpu
