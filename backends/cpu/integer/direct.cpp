#include "backends/cpu/integer/direct.h"

#include "backends/cpu/conv/even_parts.h"
#include "backends/cpu/integer/short_sums.h"
#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

constexpr int64_t kPanelVectors = 4;
constexpr int64_t kWidestSpacing = 8;

int64_t whole_lines(int64_t bytes) { return ceil_divide(bytes, kCacheLine) * kCacheLine; }

int64_t end_of(std::span<const FilterBlock> blocks) {
  return blocks.back().first_output + blocks.back().outputs;
}

}  // namespace

IntegerDirect::IntegerDirect(IntegerLayer layer, IntegerEpilogue epilogue, const Machine& machine)
    : layer_(std::move(layer)),
      epilogue_(std::move(epilogue)),
      products_(layer_.products()),
      threads_(machine.threads),
      largest_block_(machine.has_large_caches() ? 240 : 120),
      padding_(layer_.padding()),
      panel_lanes_(kPanelVectors * layer_.simd.lanes),
      channel_bytes_(kLaneBytes / products_.depth),
      pixel_bytes_(std::ssize(padding_) * channel_bytes_) {
  const ConvGeometry& geometry = layer_.geometry;
  const std::vector<AxisPhase> across = AxisPhase::along(geometry.columns, geometry.is_transposed);
  for (const AxisPhase& rows : AxisPhase::along(geometry.rows, geometry.is_transposed)) {
    for (const AxisPhase& columns : across) phases_.emplace_back(rows, columns);
  }
  choose_panels();
  const Phase& first = phases_.front();
  choose_most_pixels(std::ssize(first.rows.taps) *
                     (first.columns.spacing > kWidestSpacing ? std::ssize(first.columns.taps) : 1));
  for (Phase& phase : phases_) lay_out(phase);
  pack(machine);
  if (can_skip_padding()) skip_padding();
  for (Phase& phase : phases_) phase.corrections = corrections_for(phase);
}

// A row of taps then reads one stretch of its line, which fills the lanes of a thin layer.
bool IntegerDirect::joins_columns(const Phase& phase) const {
  return layer_.geometry.groups == 1 && phase.columns.spacing == 1;
}

bool IntegerDirect::can_read_in_place() const {
  return channel_bytes_ == 1 && layer_.geometry.groups == 1 && layer_.depth % kLaneBytes == 0;
}

void IntegerDirect::choose_panels() {
  std::span<const FilterBlock> rest = layer_.blocks_in_region();
  while (!rest.empty()) {
    const auto end = std::ranges::find_if(rest, [&](const FilterBlock& block) {
      return block.first_output - rest.front().first_output + block.width > panel_lanes_;
    });
    panels_.emplace_back(rest.begin(), end);
    rest = {end, rest.end()};
  }
}

// The inputs stay in the second-level cache, and any sums that are stored in the first.
void IntegerDirect::choose_most_pixels(int64_t lines) {
  constexpr int64_t kInputBytes = 128 << 10;
  constexpr int64_t kSumsBytes = 12 << 10;
  const int64_t each =
      std::max<int64_t>(lines, 1) * phases_.front().columns.input_step * pixel_bytes_;
  const int64_t most =
      epilogue_.is_requantization() ? largest_block_ : kSumsBytes / kLaneBytes / panel_lanes_;
  most_pixels_ = std::clamp<int64_t>(kInputBytes / each / 12 * 12, 12, most);
}

void IntegerDirect::lay_out(Phase& phase) {
  const ConvGeometry& geometry = layer_.geometry;
  const AxisPhase& columns = phase.columns;
  const int64_t taps = std::ssize(columns.taps);
  phase.is_staged = !can_read_in_place() || taps * std::ssize(phase.rows.taps) != 1 ||
                    phase.rows.reads_padding(geometry.rows.inputs) ||
                    columns.reads_padding(geometry.columns.inputs);
  const bool are_apart = columns.spacing > kWidestSpacing;
  phase.column_lines = are_apart || taps == 0 ? taps : 1;
  phase.overhang = are_apart || taps == 0 ? 0 : (taps - 1) * columns.spacing;
  const int64_t runs =
      std::min(most_pixels_, (most_pixels_ / std::max<int64_t>(columns.count, 1)) + 2);
  phase.line_bytes =
      whole_lines(((most_pixels_ * columns.input_step) + (runs * phase.overhang)) * pixel_bytes_);
  if (phase.is_staged) {
    staged_bytes_ = std::max(staged_bytes_,
                             std::ssize(phase.rows.taps) * phase.column_lines * phase.line_bytes);
  }

  const int64_t joined = joins_columns(phase) ? taps : 1;
  phase.steps = ceil_divide(joined * layer_.depth, products_.depth);
  if (products_.has_short_sums) phase.short_sums = phase.steps / kShortSumSteps;
  const int64_t tap_bytes = are_apart ? phase.line_bytes : columns.spacing * pixel_bytes_;
  for (int64_t line = 0; line < std::ssize(phase.rows.taps); ++line) {
    for (int64_t tap = 0; tap < taps; tap += joined) {
      phase.segments.push_back({(line * phase.column_lines * phase.line_bytes) + (tap * tap_bytes),
                                std::ssize(phase.segments) * phase.segment_steps()});
    }
  }
  phase.lane_bytes = std::ssize(phase.segments) * phase.segment_steps() * kLaneBytes;
}

std::vector<IntegerLayer::Term> IntegerDirect::terms_of(const Phase& phase) const {
  const std::vector<int32_t>& columns = phase.columns.taps;
  const auto width = static_cast<int32_t>(layer_.geometry.columns.taps);
  const int64_t joined = joins_columns(phase) ? std::ssize(columns) : 1;
  std::vector<IntegerLayer::Term> terms;
  for (const int32_t row : phase.rows.taps) {
    for (int64_t left = 0; left < std::ssize(columns); left += joined) {
      const size_t end = terms.size() + (phase.segment_steps() * products_.depth);
      const int64_t in_short_sum = kShortSumSteps * products_.depth;
      int64_t count = 0;
      for (const int32_t column : std::span(columns).subspan(left, joined)) {
        for (int32_t input = 0; input < layer_.depth; ++input, ++count) {
          if (count % in_short_sum == 0 && count / in_short_sum < phase.short_sums)
            terms.resize(terms.size() + products_.depth);
          terms.push_back({(row * width) + column, input});
        }
      }
      terms.resize(end);
    }
  }
  return terms;
}

void IntegerDirect::pack_block(const Phase& phase, const FilterBlock& block,
                               std::span<const IntegerLayer::Term> terms, std::byte* packed) const {
  std::byte* const filters = packed + phase.offset;
  const int64_t step_bytes = block.width * kLaneBytes;
  const int64_t count = phase.segment_steps() * products_.depth;
  std::byte* to = filters + (block.offset * phase.lane_bytes);
  int32_t* sums =
      reinterpret_cast<int32_t*>(filters + (layer_.lanes * phase.lane_bytes)) + block.offset;
  for (int64_t segment = 0; segment < std::ssize(phase.segments); ++segment) {
    const std::span part = terms.subspan(segment * count, count);
    products_.depth == 2 ? layer_.pack_block(block, part, 2, reinterpret_cast<int16_t*>(to), sums)
                         : layer_.pack_block(block, part, 4, reinterpret_cast<int8_t*>(to), sums);
    int32_t* const undoing = sums + layer_.lanes;
    std::fill_n(undoing, block.width, 0);
    for (int64_t i = 0; i < phase.short_sums; ++i) {
      centre_short_sum(to + (i * (1 + kShortSumSteps) * step_bytes), block.width, undoing);
    }
    to += phase.segment_steps() * step_bytes;
    sums += 2 * layer_.lanes;
  }
}

void IntegerDirect::pack(const Machine& machine) {
  int64_t size = 0;
  for (Phase& phase : phases_) {
    phase.offset = size;
    size += (phase.lane_bytes + (std::ssize(phase.segments) * 2 * kLaneBytes)) * layer_.lanes;
  }
  const auto write = [&](std::byte* packed) {
    for (const Phase& phase : phases_) {
      const std::vector<IntegerLayer::Term> terms = terms_of(phase);
      const auto write_blocks = [&](int64_t first, int64_t end) {
        for (int64_t i = first; i < end; ++i) pack_block(phase, layer_.blocks[i], terms, packed);
      };
      Team(machine.packing_threads)
          .for_ranges(std::ssize(layer_.blocks), std::ssize(terms), write_blocks);
    }
  };
  const std::string method = text("direct{} {}", products_.depth, products_.has_short_sums);
  packed_ = machine.weights.get(*layer_.geometry.weights, layer_.packing_key(method), size, write);
}

// A dilated layer has a segment for each tap, so it can leave out those that lie in the padding.
bool IntegerDirect::can_skip_padding() const {
  constexpr int64_t kMostTaps = 49;
  const Phase& phase = phases_.front();
  return !layer_.geometry.is_transposed && !joins_columns(phase) && can_read_in_place() &&
         std::ssize(phase.segments) <= kMostTaps;
}

void IntegerDirect::skip_padding() {
  const ConvGeometry& geometry = layer_.geometry;
  Phase whole = std::move(phases_.front());
  whole.is_staged = false;
  whole.segments.clear();
  phases_.clear();
  const std::vector<AxisPhase> across = whole.columns.without_padding(geometry.columns.inputs);
  for (const AxisPhase& rows : whole.rows.without_padding(geometry.rows.inputs)) {
    for (const AxisPhase& columns : across) {
      Phase& phase = phases_.emplace_back(whole);
      phase.rows = rows;
      phase.columns = columns;
      for_each_index(
          whole_box({std::ssize(rows.taps), std::ssize(columns.taps)}), [&](const Index& i) {
            const int64_t tap = (rows.taps[i[0]] * geometry.columns.taps) + columns.taps[i[1]];
            phase.segments.push_back({(i[0] * rows.spacing * geometry.rows.pitch) +
                                          (i[1] * columns.spacing * geometry.columns.pitch),
                                      tap * whole.segment_steps()});
          });
    }
  }
  staged_bytes_ = 0;
  choose_most_pixels(1);
}

std::vector<int32_t> IntegerDirect::corrections_for(const Phase& phase) const {
  const auto* const all = reinterpret_cast<const int32_t*>(packed_->buffer.get() + phase.offset +
                                                           (phase.lane_bytes * layer_.lanes));
  std::vector<int32_t> sums(2 * layer_.lanes);
  for (const IntegerProduct::Segment& segment : phase.segments) {
    const int32_t* const own =
        all + (segment.first_step / phase.segment_steps() * 2 * layer_.lanes);
    std::transform(sums.begin(), sums.end(), own, sums.begin(), std::plus{});
  }
  std::vector<int32_t> corrections = layer_.corrections(sums.data(), 0);
  for (int64_t i = 0; i < layer_.lanes; ++i) corrections[i] += sums[layer_.lanes + i];
  return corrections;
}

std::string IntegerDirect::name() const { return layer_.kernel_name("direct", products_); }

// Each pixel's number and address, and its sums.
int64_t IntegerDirect::tables_bytes() const {
  return whole_lines(most_pixels_ *
                     (16 + (epilogue_.is_requantization() ? 0 : panel_lanes_ * kLaneBytes)));
}

int64_t IntegerDirect::thread_bytes() const {
  // A product may read past what it needs, where its weights are zero.
  const int64_t slack = whole_lines((layer_.depth + kSpareChannels) * channel_bytes_);
  return tables_bytes() + staged_bytes_ + slack;
}

IntegerDirect::Cut IntegerDirect::cut_for(int64_t threads) const {
  // In multiply-adds. An item of this size takes a few microseconds.
  constexpr int64_t kLeastForAnItem = 400'000;
  int64_t pixels = 1;
  for (const Phase& phase : phases_) {
    pixels = std::max(pixels, layer_.geometry.images * phase.rows.count * phase.columns.count);
  }
  const int64_t panels = std::ssize(panels_);
  int64_t blocks = ceil_divide(pixels, most_pixels_);
  if (blocks > 1 || !shares_evenly(panels, threads)) {
    const int64_t multiple = std::min(threads, ceil_divide(pixels, 12));
    blocks = ceil_divide(blocks, multiple) * multiple;
  }
  int64_t size = ceil_divide(pixels, blocks);
  if (blocks > 2 * threads) size = ceil_divide(size, 12) * 12;
  blocks = ceil_divide(pixels, size);
  const int64_t panel_work = size * phases_.front().lane_bytes * panel_lanes_;
  int64_t in_a_set = ceil_divide(kLeastForAnItem, std::max<int64_t>(panel_work, 1));
  if (blocks < threads) in_a_set = std::min(in_a_set, ceil_divide(panels, 2 * threads));
  return {blocks, size, ceil_divide(panels, in_a_set), in_a_set};
}

// `row` and `columns` are of the input.
void IntegerDirect::stage_line(const uint8_t* image, int64_t row, Interval columns,
                               std::byte* to) const {
  const ConvGeometry& geometry = layer_.geometry;
  const auto put = [&](ByteRow from, int64_t begin, int64_t end) {
    if (begin >= end) return;
    products_.stage(from, end - begin, std::ssize(padding_),
                    {to + ((begin - columns.begin) * pixel_bytes_), pixel_bytes_});
  };
  const int64_t held = row >= 0 && row < geometry.rows.inputs ? geometry.columns.inputs : 0;
  const int64_t left = std::clamp<int64_t>(0, columns.begin, columns.end);
  const int64_t right = std::clamp(held, left, columns.end);
  put({padding_.data(), 0}, columns.begin, left);
  put({padding_.data(), 0}, right, columns.end);
  if (left == right) return;
  put({image + (row * geometry.rows.pitch) + (left * geometry.columns.pitch),
       geometry.columns.pitch},
      left, right);
}

void IntegerDirect::prepare(const uint8_t* input, const Phase& phase, Interval pixels,
                            Workspace& work) const {
  const ConvGeometry& geometry = layer_.geometry;
  const AxisPhase& down = phase.rows;
  const AxisPhase& across = phase.columns;
  const int64_t lines = std::ssize(phase.rows.taps) * phase.column_lines;
  std::byte* place = work.lines;
  int64_t image = pixels.begin / across.count / down.count;
  int64_t y = pixels.begin / across.count % down.count;
  int64_t x = pixels.begin % across.count;
  work.count = pixels.size();
  for (int64_t done = 0; done < work.count; x = 0) {
    const int64_t count = std::min(across.count - x, work.count - done);
    const uint8_t* const from = input + (image * geometry.image_pitch);
    const int64_t left = across.first_input + (x * across.input_step);
    const int64_t row = down.first_input + (y * down.input_step);
    const std::byte* source = place;
    if (phase.is_staged) {
      const int64_t width = ((count - 1) * across.input_step) + 1 + phase.overhang;
      std::byte* line = place;
      for (int64_t i = 0; i < std::ssize(down.taps); ++i) {
        for (int64_t j = 0; j < phase.column_lines; ++j, line += phase.line_bytes) {
          const int64_t begin = left + (j * across.spacing);
          stage_line(from, row + (i * down.spacing), {begin, begin + width}, line);
        }
      }
      if (lines > 0) place += width * pixel_bytes_;
    } else {
      source = reinterpret_cast<const std::byte*>(from) + (row * geometry.rows.pitch) +
               (left * geometry.columns.pitch);
    }
    const int64_t pitch = phase.is_staged ? (lines > 0 ? pixel_bytes_ : 0) : geometry.columns.pitch;
    const int64_t output_row =
        (image * geometry.rows.outputs) + down.first_output + (y * down.output_step);
    fill_steps(work.sources + done, count, source, across.input_step * pitch);
    fill_steps(
        work.pixels + done, count,
        (output_row * geometry.columns.outputs) + across.first_output + (x * across.output_step),
        across.output_step);
    done += count;
    if (++y == down.count) {
      y = 0;
      ++image;
    }
  }
}

void IntegerDirect::compute(const KernelArguments& arguments, const Phase& phase,
                            std::span<const FilterBlock> panel, const Workspace& work) const {
  const int64_t first_channel = layer_.geometry.channels.begin;
  for (const FilterBlock& block : panel) {
    const Requantization how =
        epilogue_.requantization(arguments, block.first_output - first_channel);
    const std::byte* const filters =
        packed_->buffer.get() + phase.offset + (block.offset * phase.lane_bytes);
    const int64_t most_rows = products_.dense.most_rows[block.vectors];
    // The next block's filters are fetched at the rate at which these are used.
    const int64_t rate =
        ceil_divide(2 * block.width * kLaneBytes * phase.segment_steps(),
                    std::max<int64_t>(phase.steps, 1) * ceil_divide(work.count, most_rows));
    IntegerProduct product{
        .offset = (block.first_input - layer_.geometry.first_input) * channel_bytes_,
        .segments = phase.segments,
        .steps = phase.steps,
        .filters = filters,
        .start = phase.corrections.data() + block.offset,
        .sums_pitch = panel_lanes_,
        .requantization = epilogue_.is_requantization() ? &how : nullptr,
        .channels = block.outputs,
        .prefetch = {reinterpret_cast<uintptr_t>(filters) + (block.width * phase.lane_bytes),
                     std::min(rate, kCacheLine)}};
    int32_t* const sums = work.sums + (block.first_output - panel.front().first_output);
    for_each_even_part(work.count, most_rows, INT32_MAX,
                       [&](int64_t first, int64_t rows, int64_t parts) {
                         product.pixels = work.sources + first;
                         product.pixel_count = rows * parts;
                         product.outputs = work.pixels + first;
                         if (!epilogue_.is_requantization())
                           product.sums = sums + (first * panel_lanes_);
                         products_.dense.functions[block.vectors][rows](product);
                       });
  }
  if (epilogue_.is_requantization()) return;
  const int64_t channel = panel.front().first_output;
  epilogue_.finish(arguments, {work.sums, panel_lanes_},
                   {work.pixels, work.count, channel - first_channel, end_of(panel) - channel});
}

void IntegerDirect::run(const KernelArguments& arguments) const {
  const ConvGeometry& geometry = layer_.geometry;
  const Team team = arguments.team.for_work(geometry.work());
  const Cut cut = cut_for(team.size());
  const int64_t phases = std::ssize(phases_);
  team.share_out(cut.blocks * phases * cut.sets, [&](Team::Cursor& cursor) {
    std::byte* const memory = arguments.scratch_of(cursor.thread(), thread_bytes());
    Workspace work{reinterpret_cast<int64_t*>(memory),
                   reinterpret_cast<const std::byte**>(memory) + most_pixels_,
                   reinterpret_cast<int32_t*>(memory + (16 * most_pixels_)),
                   memory + tables_bytes()};
    int64_t prepared = -1;
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t part = *item / cut.sets;
      const Phase& phase = phases_[part % phases];
      const int64_t first = part / phases * cut.pixels;
      const Interval pixels = Interval{first, first + cut.pixels}.clipped(
          geometry.images * phase.rows.count * phase.columns.count);
      if (pixels.size() == 0) continue;
      const int64_t first_panel = *item % cut.sets * cut.panels_in_a_set;
      const auto set = std::span(panels_).subspan(
          first_panel, std::min(cut.panels_in_a_set, std::ssize(panels_) - first_panel));
      const Interval channels{set.front().front().first_output - geometry.channels.begin,
                              end_of(set.back()) - geometry.channels.begin};
      if (std::exchange(prepared, part) != part)
        prepare(bytes(arguments.inputs[0]), phase, pixels, work);
      for (const std::span<const FilterBlock> panel : set) compute(arguments, phase, panel, work);
      epilogue_.apply_table(arguments, {work.pixels, work.count, channels.begin, channels.size()});
    }
  });
}

}  // namespace convserve::cpu
