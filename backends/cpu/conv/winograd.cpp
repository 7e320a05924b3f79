#include "backends/cpu/conv/winograd.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/conv/even_parts.h"
#include "backends/cpu/conv/igemm.h"
#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

constexpr int64_t kProductsInACall = 3;

// Along one axis: two of a tile's inputs, of which each of its outputs reads at least one. They
// are the taps' centres, and so not padding. `pixels` are the tile's, `step` apart on this axis.
std::array<int64_t, 2> central_inputs(const int64_t* pixels, int64_t step) {
  if (pixels[3 * step] >= 0) return {2, 3};
  const int64_t only = pixels[2 * step] >= 0 ? 2 : 1;
  return {only, only};
}

}  // namespace

WinogradKernel::WinogradKernel(const ConvGeometry& geometry, const FusedEpilogue& epilogue,
                               const PackedFilters& filters, const Machine& machine)
    : machine_(machine),
      geometry_(geometry),
      epilogue_(epilogue),
      filters_(filters),
      tiles_(geometry),
      padding_(geometry.groups * geometry.inputs) {
  // Up to 64 by 64 channels, reading them from the next cache is quicker than transforming again.
  constexpr int64_t kAlwaysKept = int64_t{640} << 10;
  const int64_t filter_bytes = filters_.floats * kFloatBytes * 4;
  keeps_filters_ = filter_bytes <= std::max(machine_.cache_bytes / 2, kAlwaysKept);
  const int64_t lanes = machine_.simd.lanes;
  const int64_t chunk_floats = machine_.cache_bytes / 4 / kTileProducts / kFloatBytes;
  chunk_ =
      std::max(chunk_floats / filters_.filter_blocks.front().width / lanes, int64_t{2}) * lanes;
  if (keeps_filters_ || chunk_ > filters_.depth) chunk_ = filters_.depth;
}

bool WinogradKernel::can_run(const ConvGeometry& geometry, const PackedFilters& filters,
                             int64_t lanes) {
  return WinogradTiles::suit(geometry) && (geometry.groups == 1 || filters.depth % lanes == 0);
}

// In multiply-adds for each pair of an input channel and a vector of outputs.
double WinogradKernel::cost() const {
  constexpr double kProducts = 1.15 * kTileProducts;
  constexpr double kTransform = 300;
  // With narrow vectors, the arithmetic takes long enough to hide the reading of the filters.
  const double filter_transform = machine_.simd.lanes > 8 ? kTransform : kTransform / 3;
  const int64_t outputs = filters_.groups_in_a_block * geometry_.outputs;
  const double tile = kProducts + (kTransform / static_cast<double>(filters_.depth)) +
                      (kTransform / static_cast<double>(std::max(outputs, machine_.simd.lanes)));
  const int64_t blocks = cut_into_blocks(machine_.threads).count;
  const int64_t transforms = keeps_filters_ ? std::min<int64_t>(blocks, machine_.threads) : blocks;
  const int64_t tiles = tiles_.count();
  const int64_t direct =
      geometry_.images * geometry_.rows.useful_taps() * geometry_.columns.useful_taps();
  return ((static_cast<double>(tiles) * tile) +
          (static_cast<double>(transforms) * filter_transform)) /
         static_cast<double>(direct);
}

WinogradKernel::Blocks WinogradKernel::cut_into_blocks(int64_t threads) const {
  const int64_t tiles = tiles_.count();
  const int64_t rows =
      machine_.simd.tile_products.most_rows[filters_.filter_blocks.front().vectors];
  // Without kept filters, larger blocks mean fewer transforms of them.
  for (int64_t most = keeps_filters_ ? 12 : 48;; most /= 2) {
    int64_t count = ceil_divide(tiles, most);
    if (count > 1 || std::ssize(filters_.filter_blocks) < threads) {
      count = std::min(ceil_divide(count, threads) * threads, ceil_divide(tiles, rows));
    }
    int64_t size = ceil_divide(tiles, count);
    if (count > 2 * threads) size = ceil_divide(size, rows) * rows;
    if (threads * workspace_bytes(size) <= machine_.scratch_bytes || most < 2 * rows)
      return {ceil_divide(tiles, size), size};
  }
}

std::string WinogradKernel::name() const { return text("winograd:{}", machine_.simd.name); }

int64_t WinogradKernel::inputs_pitch(int64_t block_tiles) const {
  const int64_t lanes = machine_.simd.lanes;
  return spread_out(ceil_divide(filters_.depth, lanes) * lanes * block_tiles);
}

int64_t WinogradKernel::sums_pitch(int64_t block_tiles) const {
  return spread_out(block_tiles * filters_.filter_blocks.front().width);
}

int64_t WinogradKernel::filters_pitch() const {
  return spread_out(keeps_filters_ ? filters_.floats / filters_.taps
                                   : chunk_ * filters_.filter_blocks.front().width);
}

std::array<int64_t, 7> WinogradKernel::workspace_parts(int64_t block_tiles) const {
  std::array<int64_t, 7> bytes = {kTileProducts * inputs_pitch(block_tiles) * kFloatBytes,
                                  kTileProducts * filters_pitch() * kFloatBytes,
                                  kTileProducts * sums_pitch(block_tiles) * kFloatBytes,
                                  block_tiles * kTileProducts * 8,
                                  block_tiles * kTilePixels * 8,
                                  std::ssize(filters_.filter_blocks),
                                  block_tiles};
  for (int64_t& part : bytes) part = ceil_divide(part, kCacheLine) * kCacheLine;
  return bytes;
}

int64_t WinogradKernel::workspace_bytes(int64_t block_tiles) const {
  return std::ranges::fold_left(workspace_parts(block_tiles), 0, std::plus{});
}

int64_t WinogradKernel::scratch_bytes() const {
  return machine_.most_for_any_team(
      [&](int threads) { return threads * workspace_bytes(cut_into_blocks(threads).tiles); });
}

WinogradKernel::Workspace WinogradKernel::workspace(std::byte* own, int64_t block_tiles,
                                                    const BoundEpilogue& epilogue) const {
  std::array<int64_t, 7> ends = workspace_parts(block_tiles);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return {epilogue,
          block_tiles,
          floats(own),
          floats(own + ends[0]),
          floats(own + ends[1]),
          reinterpret_cast<const float**>(own + ends[2]),
          reinterpret_cast<int64_t*>(own + ends[3]),
          reinterpret_cast<bool*>(own + ends[4]),
          reinterpret_cast<bool*>(own + ends[5])};
}

void WinogradKernel::locate(const float* input, Interval tiles, const Workspace& work) const {
  for (int64_t t = 0; t < tiles.size(); ++t) {
    const WinogradTiles::Tile tile = tiles_.at(tiles.begin + t);
    tiles_.find_inputs(tile, input, padding_.data(), work.sources + (t * kTileProducts));
    tiles_.number_outputs(tile, work.pixels + (t * kTilePixels));
  }
}

void WinogradKernel::transform_inputs(int64_t tiles, int64_t first_input,
                                      const Workspace& work) const {
  const int64_t lanes = machine_.simd.lanes;
  // Narrow groups have too few channels to be tested one by one. So that a group of huge values
  // does not vouch for its neighbours, none counts for more than large normalised activations
  // would.
  constexpr float kMostOfANarrowGroup = 32 * 32;
  TileInputs tile{.weights = filters_.input_energies(),
                  .most_central = filters_.groups_in_a_block > 1 ? kMostOfANarrowGroup : INFINITY,
                  .first_channel = first_input,
                  .channels = filters_.depth,
                  .vector_pitch = work.block_tiles * lanes,
                  .product_pitch = inputs_pitch(work.block_tiles)};
  for (int64_t t = 0; t < tiles; ++t) {
    const int64_t* const outputs = work.pixels + (t * kTilePixels);
    tile.pixels = work.sources + (t * kTileProducts);
    auto central = tile.central.begin();
    for (const int64_t y : central_inputs(outputs, kTileSide)) {
      for (const int64_t x : central_inputs(outputs, 1)) {
        *central++ = tile.pixels[(y * kTileReach) + x];
      }
    }
    work.is_even[t] = machine_.simd.transform_input(tile, work.inputs + (t * lanes));
  }
}

const float* WinogradKernel::transformed_filters(int64_t index, Interval depths,
                                                 const Workspace& work) const {
  const FilterBlock& filter_block = filters_.filter_blocks[index];
  float* const place = work.filters + (keeps_filters_ ? filter_block.offset / filters_.taps : 0);
  for (int64_t k = depths.begin; k < depths.end && !work.is_kept[index];) {
    const int64_t begin = k - (k % filters_.slice_depth);
    const int64_t end = std::min(begin + filters_.slice_depth, filters_.depth);
    const int64_t count = std::min(end, depths.end) - k;
    machine_.simd.transform_filters(
        filters_.slice(filter_block, begin) + ((k - begin) * filter_block.width),
        (end - begin) * filter_block.width, count * filter_block.width,
        place + ((k - depths.begin) * filter_block.width), filters_pitch());
    k += count;
  }
  return place;
}

// This block's outputs and the next one's inputs, as far as each lies in one row of tiles.
Lookahead WinogradKernel::next_pixels(const float* input, Interval tiles,
                                      const BoundEpilogue& epilogue) const {
  const ConvAxis& rows = geometry_.rows;
  const ConvAxis& columns = geometry_.columns;
  const int64_t width = (tiles.size() * kTileSide) + (2 * columns.dilation);
  Lookahead lookahead;
  if (!keeps_filters_) return lookahead;
  const WinogradTiles::Tile own = tiles_.at(tiles.begin);
  for (int64_t i = 0; i < kTileSide; ++i) {
    const int64_t row = (own.image * rows.outputs) + own.y + (i * rows.dilation);
    epilogue.look_ahead((row * columns.outputs) + own.x, width, lookahead);
  }
  const WinogradTiles::Tile next = tiles_.at(tiles.end);
  for (int64_t i = kTileReach; i-- > 0 && columns.pitch == std::ssize(padding_);) {
    const int64_t y = next.y - rows.pad + (i * rows.dilation);
    lookahead.add(input,
                  (next.image * geometry_.image_pitch) + (y * rows.pitch) +
                      ((next.x - columns.pad) * columns.pitch),
                  width * columns.pitch);
  }
  const int64_t most_rows =
      machine_.simd.tile_products.most_rows[filters_.filter_blocks[0].vectors];
  lookahead.spread_over(kTileProducts * std::ssize(filters_.filter_blocks) * filters_.depth *
                        ceil_divide(tiles.size(), most_rows));
  return lookahead;
}

void WinogradKernel::multiply(int64_t tiles, int64_t index, const Workspace& work,
                              Lookahead& pixels) const {
  const FilterBlock& filter_block = filters_.filter_blocks[index];
  const int64_t lanes = machine_.simd.lanes;
  const int64_t most_rows = machine_.simd.tile_products.most_rows[filter_block.vectors];
  const auto& functions = machine_.simd.tile_products.functions[filter_block.vectors];
  const int64_t parts = ceil_divide(tiles, most_rows);
  // The filters that follow, at the rate at which these are used.
  const int64_t ahead = std::min(std::max(chunk_, filters_.slice_depth), filters_.depth);
  TileProduct product{.inputs_pitch = inputs_pitch(work.block_tiles),
                      .vector_pitch = work.block_tiles * lanes,
                      .filters_pitch = filters_pitch(),
                      .sums_pitch = sums_pitch(work.block_tiles),
                      .products = kProductsInACall,
                      .prefetch = {reinterpret_cast<uintptr_t>(filters_.slice(filter_block, ahead)),
                                   ceil_divide(filter_block.width, parts)}};
  for (int64_t k = 0; k < filters_.depth; k += chunk_) {
    product.depth = std::min(chunk_, filters_.depth - k);
    product.continues = k > 0;
    const float* const filters = transformed_filters(index, {k, k + product.depth}, work);
    const float* const inputs = work.inputs + (k * work.block_tiles);
    for (int64_t i = 0; i < kTileProducts; i += kProductsInACall) {
      product.filters = filters + (i * product.filters_pitch);
      for_each_even_part(tiles, most_rows, parts, [&](int64_t first, int64_t rows, int64_t count) {
        product.inputs = inputs + (i * product.inputs_pitch) + (first * lanes);
        product.sums = work.sums + (i * product.sums_pitch) + (first * filter_block.width);
        product.tiles = rows * count;
        if (work.is_kept[index]) {
          product.prefetch = pixels.take(kProductsInACall * count * product.depth);
        }
        functions[rows](product);
      });
    }
  }
  work.is_kept[index] = keeps_filters_;
}

void WinogradKernel::compute_directly(int64_t tile, const FilterBlock& filter_block,
                                      const Workspace& work) const {
  static constexpr std::array<int64_t, kTileTaps> kTaps = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  std::array<int64_t, kTilePixels> pixels;
  std::array<const float*, kTileTaps * kTilePixels> sources;
  int64_t count = 0;
  for (int64_t i = 0; i < kTilePixels; ++i) {
    const int64_t pixel = work.pixels[(tile * kTilePixels) + i];
    if (pixel < 0) continue;
    const float* const* const corner =
        work.sources + (tile * kTileProducts) + (i / kTileSide * kTileReach) + (i % kTileSide);
    for (const int64_t tap : kTaps) {
      sources[(tap * kTilePixels) + count] = corner[(tap / 3 * kTileReach) + (tap % 3)];
    }
    pixels[count++] = pixel;
  }
  multiply_filter_block({pixels.data(), count, sources.data(), kTilePixels, kTaps, padding_.data()},
                        filters_, filter_block, work.epilogue, machine_.simd, nullptr);
}

void WinogradKernel::write_outputs(int64_t tiles, const FilterBlock& filter_block,
                                   const Workspace& work) const {
  const int64_t pitch = sums_pitch(work.block_tiles);
  for (int64_t t = 0; t < tiles; ++t) {
    const Patch patch{work.pixels + (t * kTilePixels), kTilePixels, filter_block.first_output,
                      filter_block.outputs};
    if (work.is_even[t]) {
      machine_.simd.transform_output(work.sums + (t * filter_block.width), pitch,
                                     work.epilogue.destination(), patch);
    } else {
      compute_directly(t, filter_block, work);
    }
    work.epilogue.apply_late_steps(patch);
  }
}

void WinogradKernel::run(const KernelArguments& arguments) const {
  const BoundEpilogue epilogue = epilogue_.bind(arguments);
  const Team team = arguments.team.for_work(geometry_.work());
  const Blocks blocks = cut_into_blocks(team.size());
  const int64_t filter_blocks = std::ssize(filters_.filter_blocks);
  team.share_out(blocks.count * filter_blocks, [&](Team::Cursor& cursor) {
    const Workspace work =
        workspace(arguments.scratch_of(cursor.thread(), workspace_bytes(blocks.tiles)),
                  blocks.tiles, epilogue);
    std::fill_n(work.is_kept, filter_blocks, false);
    Lookahead lookahead;
    int64_t located = -1;
    int64_t transformed = -1;
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t block = *item / filter_blocks;
      const FilterBlock& filter_block = filters_.filter_blocks[*item % filter_blocks];
      const Interval tiles{block * blocks.tiles,
                           std::min((block + 1) * blocks.tiles, tiles_.count())};
      const bool is_new = std::exchange(located, block) != block;
      if (is_new) {
        locate(floats(arguments.inputs[0]), tiles, work);
        lookahead = next_pixels(floats(arguments.inputs[0]), tiles, epilogue);
      }
      if (std::exchange(transformed, filter_block.first_input) != filter_block.first_input ||
          is_new) {
        transform_inputs(tiles.size(), filter_block.first_input, work);
      }
      if (std::ranges::contains(std::span(work.is_even, tiles.size()), true)) {
        multiply(tiles.size(), *item % filter_blocks, work, lookahead);
      }
      write_outputs(tiles.size(), filter_block, work);
    }
  });
}

}  // namespace convserve::cpu
