#include "imaging/nifti_writer.h"

#include "imaging/nifti_header.h"
#include "io/spill_buffer.h"
#include "io/stored_tensor.h"
#include "io/zlib_streams.h"

namespace convserve {
namespace {

using Append = std::function<void(std::string_view)>;

// Channels take the fourth axis unless times need it, since that is where viewers look for them.
NiftiHeader nifti_header_for(const ImageFormat& format) {
  const Shape& shape = format.pixels.shape;
  const ImageMetadata& metadata = format.metadata;
  NiftiHeader header{
      .sizes = {shape[1], shape[0], metadata.stack.depths, metadata.stack.times, shape[2]},
      .holds_labels = format.is_mask(),
      .place = metadata.scan.value_or(scan_place_of(metadata.spacing))};
  if (metadata.stack.times == 1) std::swap(header.sizes[3], header.sizes[4]);
  if (format.pixels.dtype == DType::UInt8) header.type = NiftiHeader::kUInt8;
  if (format.pixels.dtype == DType::UInt16) header.type = NiftiHeader::kUInt16;
  return header;
}

// The channels come side by side, and the file has them one after another.
void append_voxels(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                   const Append& append) {
  const Shape& shape = format.pixels.shape;
  const TensorType all{format.pixels.dtype, {format.pages * shape[0], shape[1], shape[2]}};
  const auto held = std::make_shared<SpillBuffer>(*format.spill_folder);
  const StoredTensor by_channel(all, {2, 0, 1}, held);
  for (int64_t done = 0; done < all.bytes();) {
    const Tensor rows = next_rows();
    shape[2] == 1 ? append(rows.bytes())
                  : by_channel.write_as({0, 1, 2}, done, std::as_bytes(std::span(rows.bytes())));
    done += rows.type().bytes();
  }
  constexpr int64_t kPiece = 1 << 20;
  for (int64_t done = 0; done < held->size(); done += kPiece) {
    std::string piece(std::min(kPiece, held->size() - done), '\0');
    held->read(done, std::as_writable_bytes(std::span(piece)));
    append(piece);
  }
}

}  // namespace

void write_nifti(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                 const FileWriter& write) {
  int64_t size = 0;
  const Append to_file = [&](std::string_view bytes) {
    write(std::exchange(size, size + std::ssize(bytes)), bytes);
  };
  const bool is_compressed = format.encoding == Encoding::NiftiGzip;
  Deflater gzip(Wrapper::Gzip, to_file);
  const Append append = is_compressed ? std::bind_front(&Deflater::write, &gzip) : to_file;
  append(nifti_header_for(format).serialise());
  append_voxels(format, next_rows, append);
  if (is_compressed) gzip.finish();
}

}  // namespace convserve
