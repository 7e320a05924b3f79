#include "repository/config/text_file.h"

#include <absl/strings/str_replace.h>
#include <glib.h>

#include <memory>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/files.h"

namespace convserve {
namespace {

constexpr int64_t kLargestTextFile = int64_t{64} << 20;

}  // namespace

std::string read_text_file(const std::filesystem::path& file) {
  const std::string bytes = read_file(file, kLargestTextFile);
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  gsize length = 0;
  const std::unique_ptr<char, decltype(&g_free)> converted(
      g_convert(bytes.data(), std::ssize(bytes), "UTF-8", is_utf16 ? "UTF-16" : "UTF-8", nullptr,
                &length, nullptr),
      g_free);
  if (!converted || std::string_view(converted.get()).size() != length) {
    reject("{} is not UTF-8 text; convert it with `iconv -f ITS_ENCODING -t UTF-8`",
           in_quotes(file.filename().string()));
  }
  return absl::StrReplaceAll(converted.get(), {{"\ufeff", ""}, {"\r\n", "\n"}, {"\r", "\n"}});
}

std::vector<std::string> read_labels(const std::filesystem::path& file) {
  std::vector<std::string> labels;
  const std::string content = read_text_file(file);
  for (const auto line : std::views::split(content, '\n')) {
    std::string label(line.begin(), line.end());
    label.erase(label.find_last_not_of(" \t") + 1);
    label.erase(0, label.find_first_not_of(" \t"));
    labels.push_back(std::move(label));
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  return labels;
}

}  // namespace convserve
