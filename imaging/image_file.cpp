#include "imaging/image_file.h"

#include <filesystem>

#include "io/file_bytes.h"

namespace convserve {

namespace fs = std::filesystem;

std::optional<fs::path> zarr_document_in(const fs::path& folder) {
  for (const char* name : {"zarr.json", ".zarray", ".zgroup"}) {
    if (std::error_code error; fs::is_regular_file(folder / name, error)) return folder / name;
  }
  return std::nullopt;
}

ImageFile ImageFile::of(std::shared_ptr<ByteBuffer> bytes) {
  const auto* file = dynamic_cast<const FileBytes*>(bytes.get());
  if (file == nullptr || file->path().empty()) return {.bytes = std::move(bytes)};
  const fs::path path = file->path();
  const bool may_be_a_document =
      path.filename() == "zarr.json" || path.filename().string().starts_with(".z");
  if (may_be_a_document && zarr_document_in(path.parent_path()) == path) {
    // A chunk that cannot be looked at must not pass for one that is left out.
    const auto open_inside = [path](const std::string& name) -> std::shared_ptr<ByteBuffer> {
      const bool is_beside = name.starts_with("../") && zarr_document_in(path.parent_path() / "..");
      if (name.starts_with('/') || name.find("..", is_beside ? 3 : 0) != std::string::npos)
        return nullptr;
      std::error_code error;
      const fs::path inside = path.parent_path() / name;
      const fs::file_type type = fs::symlink_status(inside, error).type();
      const bool is_absent = type == fs::file_type::not_found || type == fs::file_type::directory;
      return is_absent ? nullptr : FileBytes::open(inside);
    };
    return {.bytes = std::move(bytes), .open_in_store = open_inside};
  }
  const auto open = [path](const std::string& name) -> std::shared_ptr<ByteBuffer> {
    if (!name.starts_with(path.stem().string()) || name.contains('/')) return nullptr;
    std::error_code error;
    const fs::path sidecar = path.parent_path() / name;
    return fs::is_regular_file(sidecar, error) ? FileBytes::open(sidecar) : nullptr;
  };
  return {std::move(bytes), path.filename(), open};
}

std::vector<std::string> ImageFile::sidecars() const {
  if (!open_sidecar) return {};
  const std::string stem = fs::path(name).stem();
  const std::string extension = fs::path(name).extension();
  std::vector<std::string> names = {name + ".aux.xml", name + ".msk", stem + ".wld", stem + ".RPB",
                                    stem + "_RPC.TXT"};
  // A world file for .tif is .tfw or .tifw, in either case.
  if (extension.size() > 2) {
    for (const char last : {'w', 'W'}) {
      names.push_back(stem + extension.substr(0, 2) + extension.back() + last);
      names.push_back(name + last);
    }
  }
  std::erase_if(names, [&](const std::string& sidecar) { return !open_sidecar(sidecar); });
  return names;
}

}  // namespace convserve
