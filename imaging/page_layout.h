#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/tensor.h"
#include "imaging/metadata.h"

namespace convserve {

// How a microscope's TIFF spreads its first image over its pages.
struct PageLayout {
  // From the first page's description, in OME-XML, ImageJ's or tifffile's form. None for any other.
  // `per_page` is how many channels that page has, and `per_unit` its pixels in ImageJ's unit.
  static std::optional<PageLayout> of(std::string_view description, ImageSize size,
                                      int64_t per_page, Resolution per_unit);

  int64_t pages_per_plane() const { return std::ssize(pages) / stack.planes(); }

  // For each plane, the page of each channel. A page may hold several channels, as RGB does.
  std::vector<int64_t> pages;
  Stack stack;
  Spacing spacing;
  // Whether the description has further images, or parts of this one that lie in other files.
  bool has_more = false;
};

// The OME-XML for a stack whose pages each hold all channels. `pixels` is [height, width,
// channels].
std::string describe_pages(const Stack& stack, const Spacing& spacing, const TensorType& pixels);

}  // namespace convserve
