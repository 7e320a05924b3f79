#include "imaging/reversed_volume.h"

#include <algorithm>

#include "graph/copy.h"
#include "io/stored_tensor.h"

namespace convserve {
namespace {

class ReversingDecoder : public Decoder {
 public:
  ReversingDecoder(std::unique_ptr<Decoder> stored, SpillFolder spill_folder)
      : stored_(std::move(stored)), spill_folder_(std::move(spill_folder)) {
    header = stored_->header;
    std::swap(header.size.width, header.metadata.stack.depths);
    require_few_planes(header.metadata.stack.planes());
    header.levels.clear();
    header.extra_bytes += ReversedVolume::kSlabBytes;
    header.remarks.emplace_back("axes in the order x, y, z");
  }

  void go_to_plane(int64_t plane) override { plane_ = plane; }

  DecodedRows read(const Box& crop) override {
    const int64_t depths = header.metadata.stack.depths;
    if (!volume_ || time_ != plane_ / depths) load(plane_ / depths);
    return {volume_->plane(plane_ % depths, crop)};
  }

 private:
  void load(int64_t time) {
    const ImageHeader& stored = stored_->header;
    const auto [height, width] = stored.size;
    const int64_t depths = stored.metadata.stack.depths;
    time_ = time;
    volume_ = std::make_unique<ReversedVolume>(
        TensorType{stored.format.dtype, {depths, height, width, stored.format.channels}},
        spill_folder_);
    for (int64_t plane = time * depths; plane < (time + 1) * depths; ++plane) {
      if (plane > 0) stored_->go_to_plane(plane);
      volume_->append(stored_->read(whole_box({height, width})).pixels);
    }
  }

  std::unique_ptr<Decoder> stored_;
  SpillFolder spill_folder_;
  std::unique_ptr<ReversedVolume> volume_;
  int64_t time_ = 0;
  int64_t plane_ = 0;
};

}  // namespace

void ReversedVolume::append(const Tensor& rows) {
  bytes_.write(bytes_.size(), std::as_bytes(std::span(rows.bytes())));
}

void ReversedVolume::load_slab(int64_t first) {
  const Shape& shape = type_.shape;
  const int64_t count =
      std::clamp<int64_t>(kSlabBytes / (type_.bytes() / shape[2]), 1, shape[2] - first);
  slab_ = Tensor({type_.dtype, {count, shape[1], shape[0], shape[3]}});
  planes_held_ = {first, first + count};
  Tensor slice({type_.dtype, {1, shape[1], shape[2], shape[3]}});
  View from = View::row_major(slice.type());
  from.region[2] = {0, count};
  View to = from;
  to.strides = View::row_major(slab_.type()).strides;
  std::swap(to.strides[0], to.strides[2]);
  const int64_t pixel = shape[3] * size_of(type_.dtype);
  for (int64_t z = 0; z < shape[0]; ++z) {
    bytes_.read(z * slice.type().bytes(), {slice.data(), slice.bytes().size()});
    copy_elements(from, slice.data() + (first * pixel), to, slab_.data() + (z * pixel));
  }
}

Tensor ReversedVolume::plane(int64_t x, const Box& crop) {
  if (x < planes_held_.begin || x >= planes_held_.end) load_slab(x);
  const int64_t at = x - planes_held_.begin;
  return StoredTensor(slab_)
      .read({{at, at + 1}, crop[0], crop[1], {0, type_.shape[3]}})
      .reshaped({crop[0].size(), crop[1].size(), type_.shape[3]});
}

std::unique_ptr<Decoder> with_reversed_axes(std::unique_ptr<Decoder> decoder,
                                            const SpillFolder& spill_folder) {
  return std::make_unique<ReversingDecoder>(std::move(decoder), spill_folder);
}

}  // namespace convserve
