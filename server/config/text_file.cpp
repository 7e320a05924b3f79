#include "server/config/text_file.h"

#include <iconv.h>

#include <memory>
#include <ranges>

#include "graph/error.h"
#include "graph/text.h"
#include "model_loader/files.h"

namespace convserve {
namespace {

constexpr int64_t kLargestTextFile = int64_t{64} << 20;

std::string from_utf16(std::string bytes) {
  iconv_t opened = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(opened) == -1)
    reject("UTF-16 cannot be read here; save it as UTF-8");
  const std::shared_ptr<void> converter(opened, iconv_close);
  std::string result(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = result.data();
  size_t unread = bytes.size();
  size_t room = result.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  if (unread > 0) reject("it starts as UTF-16 but is damaged at byte {}", bytes.size() - unread);
  result.resize(result.size() - room);
  return result;
}

}  // namespace

std::string read_text_file(const std::filesystem::path& file) {
  std::string bytes = read_file(file, kLargestTextFile);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) bytes = from_utf16(bytes);
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  if (bytes.contains('\0'))
    reject("{} is not text; save it as UTF-8", in_quotes(file.filename().string()));
  std::string result;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r') {
      result += bytes[i];
    } else if (bytes[i + 1] != '\n') {
      result += '\n';
    }
  }
  return as_utf8(result);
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
