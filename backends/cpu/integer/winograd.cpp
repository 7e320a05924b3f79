#include "backends/cpu/integer/winograd.h"

#include <numeric>

#include "backends/cpu/conv/even_parts.h"
#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

// The filters of this many steps are transformed, and used, at a time.
constexpr int64_t kSliceSteps = 32;
constexpr int32_t kCentre = 128;

// Takes the products of neighbouring steps' filters off `terms`, which are [product][lane].
void take_off_neighbours(Matrix<const std::byte> filters, int64_t steps, int64_t width,
                         uint32_t* terms) {
  for (int64_t i = 0; i < kTileProducts; ++i, terms += width) {
    const auto* words = reinterpret_cast<const int16_t*>(filters.data + (i * filters.pitch));
    for (int64_t step = 0; step < steps; step += 2, words += 4 * width) {
      const int16_t* const next = words + (2 * width);
      for (int64_t j = 0; j < 2 * width; j += 2)
        terms[j / 2] -= (words[j] * next[j]) + (words[j + 1] * next[j + 1]);
    }
  }
}

}  // namespace

bool IntegerWinograd::can_run(const IntegerLayer& layer) {
  const ConvGeometry& geometry = layer.geometry;
  return WinogradTiles::suit(geometry) && geometry.groups == 1 && layer.has_byte_weights();
}

IntegerWinograd::IntegerWinograd(IntegerLayer layer, IntegerEpilogue epilogue,
                                 const Machine& machine)
    : layer_(std::move(layer)),
      epilogue_(std::move(epilogue)),
      machine_(machine),
      tiles_(layer_.geometry),
      padding_(layer_.padding()),
      steps_(ceil_divide(layer_.depth, 2)),
      slice_steps_(std::min(steps_, kSliceSteps)) {
  const int64_t lanes = layer_.simd.lanes;
  const int64_t most_of_a_step = 2 * kTileTaps * kCentre * std::max(layer_.largest_weight(), 1);
  exact_steps_ = (kLargestWinogradSum - 1) / most_of_a_step / slice_steps_ * slice_steps_;
  depth_bytes_ = ceil_divide(steps_, lanes) * lanes * kLaneBytes;
  sums_pitch_ = ceil_divide(layer_.blocks.front().vectors, 2) * 2 * lanes;
  // Up to 64 by 128 channels, reading them from the next cache is quicker than transforming them.
  constexpr int64_t kMostKept = int64_t{600} << 10;
  keeps_filters_ = kTileProducts * steps_ * layer_.lanes * kLaneBytes <= kMostKept;
  is_crosswise_ = layer_.simd.adds_beside_products && layer_.simd.multiply_neighbours != nullptr &&
                  layer_.depth % (2 * lanes) == 0 && layer_.lanes > lanes;
}

// Counted in steps of one vector of words.
bool IntegerWinograd::is_faster() const {
  const ConvGeometry& geometry = layer_.geometry;
  const bool has_vnni = layer_.simd.has_vnni;
  const double transform = has_vnni ? 240 : 160;
  const double tile = (1.15 * kTileProducts) + (transform / static_cast<double>(steps_)) +
                      (transform * static_cast<double>(depth_bytes_) /
                       static_cast<double>(steps_ * layer_.lanes * kLaneBytes));
  // Each thread fetches the kept filters from afar, or else each block transforms them.
  const int64_t blocks = cut_into_blocks(machine_.threads).count;
  const double filters =
      keeps_filters_ ? 1.7 * static_cast<double>(std::min<int64_t>(blocks, machine_.threads))
                     : 0.6 * static_cast<double>(blocks);
  const double byte_step = !has_vnni ? 0.65 : (layer_.simd.adds_beside_products ? 0.55 : 0.38);
  const double direct = static_cast<double>(geometry.pixels() * kTileTaps) *
                        (layer_.products().depth == 2 ? 1 : byte_step);
  return (static_cast<double>(tiles_.count()) * tile) + (filters * transform) < direct;
}

IntegerWinograd::Blocks IntegerWinograd::cut_into_blocks(int64_t threads) const {
  constexpr int64_t kRows = 6;
  const int64_t tiles = tiles_.count();
  // Without kept filters, larger blocks mean fewer transforms of them.
  for (int64_t most = keeps_filters_ ? 24 : 48;; most /= 2) {
    int64_t count = ceil_divide(tiles, most);
    if (count > 1 || std::ssize(layer_.blocks) < threads) {
      count = std::min(ceil_divide(count, threads) * threads, ceil_divide(tiles, kRows));
    }
    int64_t size = ceil_divide(tiles, count);
    if (count > 2 * threads) size = ceil_divide(size, kRows) * kRows;
    if (threads * workspace_bytes(size) <= machine_.scratch_bytes || most < 2 * kRows) {
      return {ceil_divide(tiles, size), size};
    }
  }
}

// Between the products of one slice of transformed filters.
int64_t IntegerWinograd::filters_pitch(const FilterBlock& block) const {
  return spread_out(slice_steps_ * block.width) * kLaneBytes;
}

int64_t IntegerWinograd::packed_bytes(const FilterBlock& block) const {
  return keeps_filters_ ? ceil_divide(steps_, slice_steps_) * kTileProducts * filters_pitch(block)
                        : steps_ * kTileTaps * block.width * 2;
}

int64_t IntegerWinograd::runs_with_terms() const {
  return is_crosswise_ ? ceil_divide(steps_, exact_steps_) : 0;
}

// In the packed weights, every block has the room of the first. They are followed by the sums of
// their weights, and then by the crosswise product's terms for each run of exact steps.
int64_t IntegerWinograd::terms_offset(const FilterBlock& block, int64_t step) const {
  const int64_t before = (step / exact_steps_ * layer_.lanes) + block.offset;
  return sums_offset() + ((layer_.lanes + (before * kTileProducts)) * kLaneBytes);
}

int64_t IntegerWinograd::sums_offset() const {
  return std::ssize(layer_.blocks) * packed_bytes(layer_.blocks.front());
}

void IntegerWinograd::pack_block(int64_t number, std::span<const IntegerLayer::Term> terms,
                                 std::byte* packed) const {
  const FilterBlock& block = layer_.blocks[number];
  std::byte* const own = packed + (number * packed_bytes(layer_.blocks.front()));
  std::vector<int8_t> plain(keeps_filters_ ? terms.size() * block.width : 0);
  int8_t* const taps = keeps_filters_ ? plain.data() : reinterpret_cast<int8_t*>(own);
  layer_.pack_block(block, terms, 2, taps,
                    reinterpret_cast<int32_t*>(packed + sums_offset()) + block.offset);
  if (!keeps_filters_ && !is_crosswise_) return;
  const int64_t pitch = filters_pitch(block);
  std::vector<std::byte> passing(keeps_filters_ ? 0 : kTileProducts * pitch);
  for (int64_t step = 0; step < steps_; step += slice_steps_) {
    const int64_t steps = std::min(slice_steps_, steps_ - step);
    std::byte* const slice =
        keeps_filters_ ? own + (step / slice_steps_ * kTileProducts * pitch) : passing.data();
    layer_.simd.transform_filters(taps + (step * kTileTaps * block.width * 2), steps, block.vectors,
                                  {slice, pitch});
    if (!is_crosswise_) continue;
    auto* const to = reinterpret_cast<uint32_t*>(packed + terms_offset(block, step));
    if (step % exact_steps_ == 0) std::fill_n(to, kTileProducts * block.width, 0);
    take_off_neighbours({slice, pitch}, steps, block.width, to);
  }
}

void IntegerWinograd::pack() {
  const auto write = [&](std::byte* packed) {
    std::vector<IntegerLayer::Term> terms;
    for_each_index(whole_box({steps_, kTileTaps, 2}), [&](const Index& i) {
      terms.push_back({static_cast<int32_t>(i[1]), static_cast<int32_t>((2 * i[0]) + i[2])});
    });
    const auto write_blocks = [&](int64_t first, int64_t end) {
      for (; first < end; ++first) pack_block(first, terms, packed);
    };
    Team(machine_.packing_threads)
        .for_ranges(std::ssize(layer_.blocks), std::ssize(terms), write_blocks);
  };
  packed_ = machine_.weights.get(
      *layer_.geometry.weights,
      layer_.packing_key(text("winograd{}", is_crosswise_ ? exact_steps_ : 0)),
      terms_offset(layer_.blocks.front(), runs_with_terms() * exact_steps_), write);
  corrections_ = layer_.corrections(
      reinterpret_cast<const int32_t*>(packed_->buffer.get() + sums_offset()), kCentre);
}

std::array<int64_t, 7> IntegerWinograd::workspace_parts(int64_t tiles) const {
  const FilterBlock& widest = layer_.blocks.front();
  std::array<int64_t, 7> sizes = {
      kTileProducts * spread_out(tiles * depth_bytes_ / kLaneBytes) * kLaneBytes,
      kTileProducts * spread_out(tiles * widest.width) * kLaneBytes,
      tiles * kTilePixels * sums_pitch_ * kLaneBytes,
      keeps_filters_ ? 0 : kTileProducts * filters_pitch(widest),
      tiles * kTilePixels * 8,
      tiles * 8,
      runs_with_terms() * tiles * kTileProducts * kLaneBytes};
  for (int64_t& size : sizes) size = ceil_divide(size, kCacheLine) * kCacheLine;
  return sizes;
}

int64_t IntegerWinograd::workspace_bytes(int64_t tiles) const {
  return std::ranges::fold_left(workspace_parts(tiles), 0, std::plus{});
}

int64_t IntegerWinograd::scratch_bytes() const {
  return machine_.most_for_any_team(
      [&](int threads) { return threads * workspace_bytes(cut_into_blocks(threads).tiles); });
}

IntegerWinograd::Workspace IntegerWinograd::workspace(std::byte* scratch, int64_t tiles) const {
  const std::array<int64_t, 7> sizes = workspace_parts(tiles);
  std::array<int64_t, 7> ends;
  std::partial_sum(sizes.begin(), sizes.end(), ends.begin());
  return {{scratch, sizes[0] / kTileProducts},
          {reinterpret_cast<int32_t*>(scratch + ends[0]), sizes[1] / kTileProducts / kLaneBytes},
          reinterpret_cast<int32_t*>(scratch + ends[1]),
          scratch + ends[2],
          reinterpret_cast<int64_t*>(scratch + ends[3]),
          reinterpret_cast<const std::byte**>(scratch + ends[4]),
          reinterpret_cast<int32_t*>(scratch + ends[5])};
}

void IntegerWinograd::transform_inputs(const uint8_t* input, Interval tiles,
                                       Workspace& work) const {
  work.tiles = tiles.size();
  for (int64_t t = 0; t < work.tiles; ++t) {
    const WinogradTiles::Tile tile = tiles_.at(tiles.begin + t);
    std::array<const uint8_t*, kTileProducts> pixels;
    tiles_.find_inputs(tile, input, padding_.data(), pixels.data());
    tiles_.number_outputs(tile, work.pixels + (t * kTilePixels));
    std::byte* const place = work.inputs.data + (t * depth_bytes_);
    work.sources[t] = place;
    layer_.simd.transform_input(pixels.data(), layer_.depth, {place, work.inputs.pitch});
    for (int64_t run = 0; run < runs_with_terms(); ++run) {
      const int64_t step = run * exact_steps_;
      layer_.simd.multiply_neighbours({place + (step * kLaneBytes), work.inputs.pitch},
                                      std::min(exact_steps_, steps_ - step),
                                      work.terms + (((run * work.tiles) + t) * kTileProducts));
    }
  }
}

void IntegerWinograd::multiply(const FilterBlock& block, Interval steps,
                               const Workspace& work) const {
  static constexpr std::array<IntegerProduct::Segment, 1> kOneSegment{};
  static constexpr std::array<int32_t, kSpareChannels> kZeros{};
  const Microkernels::Family<IntegerProduct>& family =
      is_crosswise_ ? layer_.simd.crosswise : layer_.simd.words.dense;
  const int32_t* const start = is_crosswise_
                                   ? reinterpret_cast<const int32_t*>(
                                         packed_->buffer.get() + terms_offset(block, steps.begin))
                                   : kZeros.data();
  const int64_t terms_before = steps.begin / exact_steps_ * work.tiles;
  const int64_t most_rows = family.most_rows[block.vectors];
  const int64_t number = &block - layer_.blocks.data();
  const std::byte* const packed =
      packed_->buffer.get() + (number * packed_bytes(layer_.blocks.front()));
  const int64_t slice_bytes = keeps_filters_ ? kTileProducts * filters_pitch(block)
                                             : slice_steps_ * kTileTaps * block.width * 2;
  IntegerProduct product{.segments = kOneSegment,
                         .sums_pitch = block.width,
                         .products = kTileProducts,
                         .offset_step = work.inputs.pitch,
                         .filters_step = filters_pitch(block),
                         .sums_step = work.products.pitch};
  // The next slice is fetched at the rate at which this one is used.
  const int64_t fetches =
      kTileProducts * ceil_divide(slice_steps_, 2) * ceil_divide(work.tiles, most_rows);
  product.prefetch.step = std::min(ceil_divide(slice_bytes, fetches), kCacheLine);
  for (int64_t step = steps.begin; step < steps.end; step += slice_steps_) {
    const std::byte* const slice = packed + (step / slice_steps_ * slice_bytes);
    product.offset = step * kLaneBytes;
    product.steps = std::min(slice_steps_, steps.end - step);
    product.start = step == steps.begin ? start : nullptr;
    product.filters = keeps_filters_ ? slice : work.filters;
    product.prefetch.next = reinterpret_cast<uintptr_t>(slice) + slice_bytes;
    if (!keeps_filters_) {
      layer_.simd.transform_filters(reinterpret_cast<const int8_t*>(slice), product.steps,
                                    block.vectors, {work.filters, product.filters_step});
    }
    for_each_even_part(
        work.tiles, most_rows, INT32_MAX, [&](int64_t first, int64_t rows, int64_t parts) {
          product.pixels = work.sources + first;
          product.pixel_count = rows * parts;
          product.sums = work.products.data + (first * block.width);
          if (is_crosswise_)
            product.pixel_terms = work.terms + ((terms_before + first) * kTileProducts);
          family.functions[block.vectors][rows](product);
        });
  }
}

void IntegerWinograd::compute(const KernelArguments& arguments, const FilterBlock& block,
                              const Workspace& work) const {
  for (int64_t step = 0; step < steps_; step += exact_steps_) {
    multiply(block, {step, std::min(step + exact_steps_, steps_)}, work);
    for (int64_t t = 0; t < work.tiles; ++t) {
      layer_.simd.transform_output({work.products.data + (t * block.width), work.products.pitch},
                                   block.vectors, step == 0 ? &corrections_[block.offset] : nullptr,
                                   {work.sums + (t * kTilePixels * sums_pitch_), sums_pitch_});
    }
  }
  const Patch patch{work.pixels, work.tiles * kTilePixels, block.first_output, block.outputs};
  epilogue_.finish(arguments, {work.sums, sums_pitch_}, patch);
}

void IntegerWinograd::run(const KernelArguments& arguments) const {
  const Team team = arguments.team.for_work(layer_.geometry.work());
  const Blocks blocks = cut_into_blocks(team.size());
  const int64_t in_a_set = 4 / layer_.simd.most_vectors;
  const int64_t sets = ceil_divide(std::ssize(layer_.blocks), in_a_set);
  team.share_out(blocks.count * sets, [&](Team::Cursor& cursor) {
    Workspace work = workspace(arguments.scratch_of(cursor.thread(), workspace_bytes(blocks.tiles)),
                               blocks.tiles);
    int64_t transformed = -1;
    while (const std::optional<int64_t> item = cursor.next()) {
      if (const int64_t block = *item / sets; std::exchange(transformed, block) != block) {
        const int64_t first = block * blocks.tiles;
        transform_inputs(bytes(arguments.inputs[0]),
                         {first, std::min(first + blocks.tiles, tiles_.count())}, work);
      }
      const int64_t first = *item % sets * in_a_set;
      const auto set = std::span(layer_.blocks)
                           .subspan(first, std::min(in_a_set, std::ssize(layer_.blocks) - first));
      for (const FilterBlock& block : set) compute(arguments, block, work);
      const int64_t channel = set.front().first_output;
      epilogue_.apply_table(arguments, {work.pixels, work.tiles * kTilePixels, channel,
                                        set.back().first_output + set.back().outputs - channel});
    }
  });
}

}  // namespace convserve::cpu
