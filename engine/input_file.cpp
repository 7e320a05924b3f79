#include "engine/input_file.h"

#include "engine/npy.h"
#include "imaging/image_file.h"
#include "io/file_bytes.h"

namespace convserve {

WireTensor open_input(std::string name, const std::filesystem::path& path) {
  const std::shared_ptr<ByteBuffer> file = FileBytes::open(zarr_document_in(path).value_or(path));
  if (is_npy(*file)) return open_npy(std::move(name), file);
  return {.name = std::move(name),
          .datatype = std::string(kBytesDatatype),
          .shape = {1},
          .stream = file};
}

}  // namespace convserve
