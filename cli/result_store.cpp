#include "cli/result_store.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/text.h"
#include "imaging/image_file.h"

namespace convserve {

namespace fs = std::filesystem;

ResultStore::ResultStore(fs::path path)
    : path_(std::move(path)),
      partial_(path_.string() + text(".{}.partial", getpid())),
      zip_(path_.string() + ".zip") {
  require_replaceable();
}

ResultStore::~ResultStore() {
  std::error_code ignored;
  fs::remove_all(partial_, ignored);
}

// A group may hold any number of a user's images, so only one like a result is replaced.
void ResultStore::require_replaceable() const {
  if (!fs::exists(path_) || (fs::is_directory(path_) && fs::is_empty(path_))) return;
  const auto is_a_results = [](const fs::directory_entry& entry) {
    return std::ranges::contains(std::array{"0", "x", "y", "zarr.json", ".zattrs", ".zgroup"},
                                 entry.path().filename());
  };
  if (zarr_document_in(path_ / "0") &&
      std::ranges::all_of(fs::directory_iterator(path_), is_a_results))
    return;
  fail(Code::AlreadyExists, "{} exists and is not an earlier result, so it is not replaced",
       in_quotes(path_.string()));
}

void ResultStore::unpack() const {
  constexpr size_t kPiece = 1 << 20;
  const std::shared_ptr<archive> zip(archive_read_new(), archive_read_free);
  const auto require = [&](bool succeeded) {
    if (!succeeded)
      fail(Code::Unavailable, "the result for {} is not a Zarr store in a zip file",
           in_quotes(path_.string()));
  };
  archive_read_support_format_zip_seekable(zip.get());
  require(archive_read_open_fd(zip.get(), zip_.bytes()->descriptor(), kPiece) == ARCHIVE_OK);
  std::vector<char> piece(kPiece);
  archive_entry* entry = nullptr;
  for (int status = 0; (status = archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    require(status == ARCHIVE_OK);
    const fs::path name = archive_entry_pathname(entry);
    require(name.is_relative() && !std::ranges::contains(name, ".."));
    fs::create_directories((partial_ / name).parent_path());
    std::ofstream file(partial_ / name, std::ios::binary);
    for (la_ssize_t count = 0;
         (count = archive_read_data(zip.get(), piece.data(), piece.size())) != 0;) {
      require(count > 0);
      file.write(piece.data(), count);
    }
    file.close();
    if (!file) throw std::system_error(errno, std::generic_category());
  }
}

void ResultStore::commit() {
  const auto sync = [&] {
    if (syncfs(zip_.bytes()->descriptor()) != 0)
      throw std::system_error(errno, std::generic_category());
  };
  try {
    unpack();
    sync();
    require_replaceable();
    const fs::path older = partial_.string() + ".old";
    if (fs::exists(path_)) fs::rename(path_, older);
    fs::rename(partial_, path_);
    sync();
    fs::remove_all(older);
  } catch (const std::system_error& error) {
    fail(Code::Unavailable, "cannot write {}: {}", in_quotes(path_.string()),
         error.code().message());
  }
}

}  // namespace convserve
