#include "io/spill_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/text.h"

namespace convserve {

SpillFolder::SpillFolder(std::filesystem::path path, int64_t limit,
                         std::shared_ptr<ByteBudget> buffers)
    : path_(std::move(path)),
      budget_(std::make_shared<ByteBudget>(limit, "spill files", "--max-spill-bytes")),
      buffers_(buffers ? std::move(buffers) : std::make_shared<ByteBudget>(INT64_MAX, "", "")) {
  if (!path_.empty()) return;
  const char* folder = std::getenv("TMPDIR");
  path_ = folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

std::shared_ptr<FileBytes> SpillFolder::create_file() const {
  const std::string name = text("a spill file in {} (--spill-dir)", in_quotes(path_.string()));
  int descriptor = ::open(path_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) {
    std::string pattern = path_ / "convserve-XXXXXX";
    descriptor = mkostemp(pattern.data(), O_CLOEXEC);
    if (descriptor < 0) {
      fail(Code::ResourceExhausted, "cannot make {}: {}", name,
           std::generic_category().message(errno));
    }
    unlink(pattern.c_str());
  }
  return std::make_shared<FileBytes>(descriptor, name);
}

void SpillFolder::require_room(int64_t bytes) const {
  if (bytes == 0) return;
  if (bytes > budget_->limit()) Claim(budget_).grow(Use::Spill, bytes);
  create_file();
  const uintmax_t available = std::filesystem::space(path_).available;
  if (std::cmp_less(available, bytes)) {
    fail(Code::ResourceExhausted,
         "this request spills {}, but {} has {} free; choose another --spill-dir, or raise "
         "--device-memory-limit",
         format_bytes(bytes), in_quotes(path_.string()),
         format_bytes(static_cast<int64_t>(available)));
  }
}

}  // namespace convserve
