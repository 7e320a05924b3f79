#include "imaging/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace convserve {

void PixelLimit::require(ImageSize size, int64_t channels, std::string_view reason) const {
  if (element_count({size.height, size.width, ceil_divide(channels, 4)}) <= most) return;
  fail(Code::ResourceExhausted,
       "{}x{} pixels of {} bands are past --max-image-pixels, which is {}; {}", size.width,
       size.height, channels, most,
       reason.empty() ? "`convserve infer` and the LargeImage service stream larger images"
                      : reason);
}

// Picks past the last channel are colours, as when a BGR model is given a grey photograph.
bool DecodeOptions::reads_last_of(int64_t channels) const {
  if (!picked.empty()) return std::ranges::max(picked) == channels - 1;
  return model_channels == kDynamic || model_channels == channels;
}

bool DecodeOptions::picks(int64_t channel) const {
  return picked.empty() || std::ranges::contains(picked, channel);
}

void require_few_planes(int64_t planes) {
  if (planes <= kMostPlanes) return;
  fail(Code::ResourceExhausted, "{} planes are past the limit of {}", planes, kMostPlanes);
}

void require_level(const std::vector<ImageSize>& levels, int64_t level) {
  if (level == 0 || level < std::ssize(levels)) return;
  std::vector<std::string> sizes(levels.size());
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = text("{} is {}", i, format_size(levels[i]));
  reject("there is no level {}: {}", level,
         levels.size() > 1 ? join(sizes) : "the file is not a pyramid");
}

void reject_damaged(std::string_view cause) {
  reject("the image is damaged or cut short ({})", cause);
}

}  // namespace convserve
