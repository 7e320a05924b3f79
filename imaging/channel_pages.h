#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace convserve {

// How a microscope's TIFF spreads its first image over its pages.
struct ChannelPages {
  // From the first page's description, in OME-XML or ImageJ's form. None if it is neither.
  // `per_page` is how many channels that page has.
  static std::optional<ChannelPages> of(std::string_view description, int64_t per_page);

  // The page of each channel, at the first depth and time. A page may hold several, as RGB does.
  std::vector<int64_t> pages;
  // Whether there are further depths, times or images.
  bool has_more = false;
};

}  // namespace convserve
