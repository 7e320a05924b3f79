#include "io/stored_tensor.h"

#include <algorithm>

#include "graph/copy.h"

namespace convserve {
namespace {

// Layouts are changed in pieces of about this size, which stay in the cache.
constexpr int64_t kSlabBytes = 1 << 20;
constexpr int64_t kSmallGap = 1 << 12;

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
                           std::shared_ptr<ByteBuffer> bytes, int64_t start)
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

// Reads from the buffer unless `data` is const. It halves the box until a part is one short stretch
// of the buffer, or for a read nearly so, since reading over small gaps beats seeking.
template <class Byte>
void StoredTensor::transfer(const View& other, Byte* data) const {
  constexpr bool kWrites = std::is_const_v<Byte>;
  if (!bytes_ || is_empty(other.region)) return;
  const auto copy_with = [&](std::byte* stored) {
    const View mine{other.dtype, other.whole, other.region, layout_.strides};
    if constexpr (kWrites) copy_elements(other, data, mine, stored);
    if constexpr (!kWrites) copy_elements(mine, stored, other, data);
  };
  const Interval span = span_of(other.region);
  const int64_t bytes = TensorType{other.dtype, other.shape()}.bytes();
  if (std::byte* memory = bytes_->data()) {
    copy_with(memory + span.begin);
  } else if (span.size() == bytes && other.is_dense(order_)) {
    if constexpr (kWrites) bytes_->write(span.begin, {data, static_cast<size_t>(bytes)});
    if constexpr (!kWrites) bytes_->read(span.begin, {data, static_cast<size_t>(bytes)});
  } else if (span.size() <= std::min(kWrites ? bytes : (2 * bytes) + kSmallGap, kSlabBytes)) {
    Tensor slab({DType::UInt8, {span.size()}});
    if (!kWrites) bytes_->read(span.begin, slab.elements<std::byte>());
    copy_with(slab.data());
    if (kWrites) bytes_->write(span.begin, slab.elements<std::byte>());
  } else {
    const size_t axis =
        *std::ranges::find_if(order_, [&](size_t i) { return other.region[i].size() > 1; });
    const auto [begin, end] = other.region[axis];
    const int64_t middle = (begin + end) / 2;
    View half = other;
    half.region[axis] = {begin, middle};
    transfer(half, data);
    half.region[axis] = {middle, end};
    transfer(half, data + ((middle - begin) * other.strides[axis] * size_of(other.dtype)));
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

Tensor StoredTensor::read_all() const {
  const std::byte* data = row_major_data();
  return data != nullptr ? Tensor(type(), bytes_, data) : read(whole_box(layout_.whole));
}

void StoredTensor::publish(const Box& box) const {
  if (Pipe* paced = pipe()) paced->publish(span_of(box).end);
}

void StoredTensor::discard(const Box& box) const {
  if (Pipe* paced = pipe()) paced->discard_before(span_of(box).end);
}

void StoredTensor::read_as(const AxisOrder& order, int64_t offset, std::span<std::byte> to) const {
  transfer_as(order, offset, to);
}

void StoredTensor::write_as(const AxisOrder& order, int64_t offset,
                            std::span<const std::byte> from) const {
  transfer_as(order, offset, from);
}

}  // namespace convserve
