#include "cli/result_file.h"

#include <sys/stat.h>

#include <cerrno>

#include "model_loader/files.h"
#include "tests/support/models.h"

namespace {

// The calls that this thread makes while a test watches, and the one among them that is to fail.
thread_local std::vector<std::string>* calls = nullptr;
thread_local std::string_view failing;

int watched(const std::string& call, int result) {
  if (calls == nullptr) return result;
  calls->push_back(call);
  if (call != failing) return result;
  errno = EIO;
  return -1;
}

std::string kind_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode) ? " folder" : " file";
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" {
int __real_fsync(int descriptor);
int __real_close(int descriptor);
int __real_rename(const char* from, const char* to);

int __wrap_fsync(int descriptor) {
  return watched("sync" + kind_of(descriptor), __real_fsync(descriptor));
}
int __wrap_close(int descriptor) {
  const std::string call = "close" + kind_of(descriptor);
  return watched(call, __real_close(descriptor));
}
int __wrap_rename(const char* from, const char* to) {
  return watched("rename", __real_rename(from, to));
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace convserve::test {
namespace {

class ResultFiles : public testing::Test {
 protected:
  void SetUp() override { calls = &seen; }
  void TearDown() override {
    calls = nullptr;
    failing = "";
  }

  static void write(const std::filesystem::path& path) {
    ResultFile file(path);
    file.bytes()->write(0, std::as_bytes(std::span(std::string_view("new"))));
    file.commit();
  }

  std::vector<std::string> seen;
  TemporaryFolder folder;
};

TEST_F(ResultFiles, ReachTheDiskBeforeTheirNamesDo) {
  write(folder.path() / "made" / "y.npy");
  std::erase(seen, "close folder");
  EXPECT_EQ(seen, (std::vector<std::string>{"sync folder", "sync file", "close file", "rename",
                                            "sync folder", "close file"}));
  EXPECT_EQ(read_file(folder.path() / "made" / "y.npy", 9), "new");
}

TEST_F(ResultFiles, ThatTheDiskDoesNotTakeAreErrorsAndSpoilNoOlderOne) {
  const std::filesystem::path path = folder.write("y.npy", "old");
  for (const char* call : {"sync file", "close file"}) {
    failing = call;
    EXPECT_TRUE(fails_with([&] { write(path); }, {"y.npy", "Input/output error"})) << call;
    EXPECT_EQ(read_file(path, 9), "old");
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 1);
  }
  failing = "sync folder";
  EXPECT_TRUE(fails_with([&] { write(path); }, {"y.npy", "Input/output error"}));
}

}  // namespace
}  // namespace convserve::test
