#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "io/byte_buffer.h"

namespace convserve {

// An image's bytes, and the only other files that reading them may open.
struct ImageFile {
  using Opener = std::function<std::shared_ptr<ByteBuffer>(const std::string& name)>;

  // A file that was opened by its path has sidecars: the files beside it that start with its stem,
  // such as a mask or a world file. Any other has none.
  static ImageFile of(std::shared_ptr<ByteBuffer> bytes);

  std::shared_ptr<ByteBuffer> bytes;
  // Without a folder.
  std::string name = "image";
  // Gives null for any name that is not a sidecar's. Empty if there can be none.
  Opener open_sidecar;
  // Set if this is a Zarr store's document of metadata. It takes a path inside the store, or one
  // that starts with ../ for the group that holds an array.
  Opener open_in_store;

  // The names of those that can place the image on the map or mask it.
  std::vector<std::string> sidecars() const;
};

// The file that stands for a folder which is a Zarr store. None for any other path.
std::optional<std::filesystem::path> zarr_document_in(const std::filesystem::path& folder);

}  // namespace convserve
