#include "runtime/stored_tensor.h"

#include <algorithm>

#include "graph/copy.h"

namespace convserve {
namespace {

// Layouts are changed in pieces of about this size, which stay in the cache.
constexpr int64_t kSlabBytes = 1 << 20;

// The largest box that starts at one element of a dense tensor, is unbroken in memory, and has at
// most `most` elements.
Box run_from(const Shape& shape, const AxisOrder& order, int64_t first, int64_t most) {
  const Strides strides = dense_strides(shape, order);
  Box box = whole_box(shape);
  for (const size_t axis : order) {
    const int64_t position = first / strides[axis] % shape[axis];
    const int64_t count = first % strides[axis] == 0 ? most / strides[axis] : 0;
    box[axis] = {position, position + std::clamp<int64_t>(count, 1, shape[axis] - position)};
    if (count > 0) break;
  }
  return box;
}

}  // namespace

StoredTensor::StoredTensor(const TensorType& type, const AxisOrder& order,
                           std::shared_ptr<ByteStore> bytes, int64_t start)
    : layout_(View::dense(type, order)), order_(order), bytes_(std::move(bytes)), start_(start) {}

StoredTensor::StoredTensor(const Tensor& tensor)
    : StoredTensor(tensor.type(), row_major_order(tensor.shape().size()), bytes_of(tensor)) {}

std::byte* StoredTensor::row_major_data() const {
  const bool is_row_major = layout_.is_dense(row_major_order(layout_.rank()));
  return is_row_major && bytes_ && bytes_->data() != nullptr ? bytes_->data() + start_ : nullptr;
}

StoredTensor StoredTensor::samples(Interval samples) const {
  StoredTensor part = *this;
  part.start_ += samples.begin * layout_.strides[0] * size_of(layout_.dtype);
  part.layout_.whole[0] = part.layout_.region[0].end = samples.size();
  return part;
}

Interval StoredTensor::span_of(const Box& box) const {
  const int64_t width = size_of(layout_.dtype);
  const int64_t first = start_ + (layout_.offset_of(origin(box)) * width);
  return {first, first + (View{layout_.dtype, layout_.whole, box, layout_.strides}.span() * width)};
}

// `data` holds the box densely in the store's order. It is read from the store unless it is const.
template <class Byte>
void StoredTensor::transfer_runs(const Box& box, Byte* data) const {
  Box starts;
  for (const size_t axis : order_) starts.push_back(box[axis]);
  int64_t run = 1;
  for (size_t i = order_.size(); i-- > 0;) {
    if (starts[i].size() > 1 && layout_.strides[order_[i]] != run) break;
    run *= starts[i].size();
    starts[i].end = starts[i].begin + 1;
  }
  const int64_t width = size_of(layout_.dtype);
  for_each_index(starts, [&](const Index& index) {
    int64_t offset = start_;
    for (size_t i = 0; i < index.size(); ++i)
      offset += index[i] * layout_.strides[order_[i]] * width;
    const std::span<Byte> piece(data, run * width);
    if constexpr (std::is_const_v<Byte>) {
      bytes_->write(offset, piece);
    } else {
      bytes_->read(offset, piece);
    }
    data += piece.size();
  });
}

template <class Byte>
void StoredTensor::transfer(const View& other, Byte* data) const {
  if (!bytes_ || is_empty(other.region)) return;
  const auto copy = [](const View& mine, std::byte* held, const View& theirs, Byte* given) {
    if constexpr (std::is_const_v<Byte>) {
      copy_elements(theirs, given, mine, held);
    } else {
      copy_elements(mine, held, theirs, given);
    }
  };
  if (std::byte* memory = bytes_->data()) {
    copy({other.dtype, other.whole, other.region, layout_.strides},
         memory + span_of(other.region).begin, other, data);
    return;
  }
  if (other.is_dense(order_)) {
    transfer_runs(other.region, data);
    return;
  }
  const int64_t width = size_of(other.dtype);
  const Shape shape = other.shape();
  const int64_t count = element_count(shape);
  Tensor slab({other.dtype, {std::min(count, kSlabBytes / width)}});
  for (int64_t done = 0; done < count;) {
    View part = other;
    part.region = run_from(shape, order_, done, slab.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      part.region[axis].begin += other.region[axis].begin;
      part.region[axis].end += other.region[axis].begin;
    }
    const View dense{other.dtype, other.whole, part.region, dense_strides(part.shape(), order_)};
    if constexpr (!std::is_const_v<Byte>) transfer_runs(part.region, slab.data());
    copy(dense, slab.data(), part, data + (other.offset_of(origin(part.region)) * width));
    if constexpr (std::is_const_v<Byte>) transfer_runs<Byte>(part.region, slab.data());
    done += element_count(part.shape());
  }
}

template <class Byte>
void StoredTensor::transfer_as(const AxisOrder& order, int64_t offset,
                               std::span<Byte> bytes) const {
  const int64_t width = size_of(layout_.dtype);
  if (offset < 0 || offset % width != 0 || std::ssize(bytes) % width != 0 ||
      offset > type().bytes() - std::ssize(bytes)) {
    reject("{} bytes at offset {} are not whole elements of {}", bytes.size(), offset,
           format_type(type()));
  }
  View part = View::dense(type(), order);
  while (!bytes.empty()) {
    part.region = run_from(layout_.whole, order, offset / width, std::ssize(bytes) / width);
    transfer(part, bytes.data());
    offset += element_count(part.shape()) * width;
    bytes = bytes.subspan(element_count(part.shape()) * width);
  }
}

void StoredTensor::read(const View& to, std::byte* target) const { transfer(to, target); }

void StoredTensor::write(const View& from, const std::byte* source) const {
  transfer(from, source);
}

Tensor StoredTensor::read(const Box& box) const {
  Tensor result({layout_.dtype, extents(box)});
  read({layout_.dtype, layout_.whole, box, View::row_major(result.type()).strides}, result.data());
  return result;
}

void StoredTensor::read_as(const AxisOrder& order, int64_t offset, std::span<std::byte> to) const {
  transfer_as(order, offset, to);
}

void StoredTensor::write_as(const AxisOrder& order, int64_t offset,
                            std::span<const std::byte> from) const {
  transfer_as(order, offset, from);
}

}  // namespace convserve
