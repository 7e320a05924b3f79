#include "imaging/zarr_writer.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "graph/copy.h"
#include "imaging/file_cursor.h"
#include "imaging/row_queue.h"
#include "imaging/zarr_documents.h"

namespace convserve {
namespace {

class ZipWriter {
 public:
  explicit ZipWriter(const FileWriter& write) : write_(write) {
    const auto append = [](archive*, void* data, const void* bytes, size_t count) -> la_ssize_t {
      auto& self = *static_cast<ZipWriter*>(data);
      return self.failure_.guard([&] {
        self.write_(self.size_, {static_cast<const char*>(bytes), count});
        self.size_ += static_cast<int64_t>(count);
        return static_cast<int64_t>(count);
      });
    };
    constexpr int kPiece = 1 << 20;
    archive_write_set_format_zip(zip_.get());
    archive_write_zip_set_compression_store(zip_.get());
    archive_write_set_bytes_per_block(zip_.get(), kPiece);
    archive_write_set_bytes_in_last_block(zip_.get(), 1);
    require(archive_write_open(zip_.get(), this, nullptr, append, nullptr) == ARCHIVE_OK);
  }
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;

  // Freeing would otherwise finish the file, and a failed one would look complete.
  ~ZipWriter() { archive_write_fail(zip_.get()); }

  void add(const std::string& path, std::string_view bytes) {
    const std::shared_ptr<archive_entry> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
    archive_entry_set_size(entry.get(), std::ssize(bytes));
    require(archive_write_header(zip_.get(), entry.get()) == ARCHIVE_OK &&
            archive_write_data(zip_.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  }

  void finish() { require(archive_write_close(zip_.get()) == ARCHIVE_OK); }

 private:
  void require(bool succeeded) const {
    failure_.rethrow();
    if (!succeeded) fail(Code::Internal, "libarchive could not write the zip file");
  }

  const FileWriter& write_;
  int64_t size_ = 0;
  HeldFailure failure_;
  std::shared_ptr<archive> zip_{archive_write_new(), archive_write_free};
};

// A chunk that overhangs the image is stored whole.
std::string chunk_from(const Tensor& rows, int64_t left, int64_t channel, ImageSize size) {
  Tensor chunk({rows.dtype(), {size.height, size.width, 1}});
  std::fill_n(chunk.data(), chunk.type().bytes(), std::byte{});
  View from = View::row_major(rows.type());
  from.region = whole_box({rows.shape()[0], std::min(size.width, rows.shape()[1] - left), 1});
  View to = View::row_major(chunk.type());
  to.region = from.region;
  copy_elements(from, rows.data() + (((left * rows.shape()[2]) + channel) * size_of(rows.dtype())),
                to, chunk.data());
  return compress_chunk(chunk.bytes());
}

}  // namespace

void write_zarr(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                const FileWriter& write) {
  const Shape& shape = format.pixels.shape;
  const BlockPlace block = format.block.value_or(BlockPlace{.whole = {shape[0], shape[1]}});
  const int64_t side = block.chunk_side;
  const ImageSize chunk{std::min(side, block.whole.height), std::min(side, block.whole.width)};
  const ZarrDocuments documents(format, block.whole, side);
  const int64_t depths = format.metadata.stack.depths;
  RowQueue queue(next_rows);
  ZipWriter zip(write);
  for_each_index(whole_box({format.pages, ceil_divide(shape[0], side)}), [&](const Index& at) {
    const int64_t top = at[1] * side;
    Tensor rows({format.pixels.dtype, {std::min(side, shape[0] - top), shape[1], shape[2]}});
    queue.fill({rows.data(), rows.bytes().size()});
    for (int64_t channel = 0; channel < shape[2]; ++channel) {
      for (int64_t left = 0; left < shape[1]; left += side) {
        zip.add(documents.chunk_name({at[0] / depths, channel, at[0] % depths,
                                      (block.top + top) / side, (block.left + left) / side}),
                chunk_from(rows, left, channel, chunk));
      }
    }
  });
  if (block.top == 0 && block.left == 0) {
    for (const auto& [path, contents] : documents.files()) zip.add(path, contents);
  }
  zip.finish();
}

}  // namespace convserve
