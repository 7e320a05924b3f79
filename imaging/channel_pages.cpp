#include "imaging/channel_pages.h"

#include <expat.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "imaging/decoder.h"

namespace convserve {
namespace {

constexpr int64_t kMostChannels = 1024;

using Attributes = std::map<std::string, std::string>;

// The count or index at the start of `written`.
int64_t count_in(std::string_view written, std::string_view name) {
  int32_t number = -1;
  std::from_chars(written.begin(), written.end(), number);
  if (number < 0) reject_damaged(text("its description gives no number for {}", name));
  return number;
}

int64_t number_or(const Attributes& attributes, const std::string& name, int64_t fallback) {
  const auto found = attributes.find(name);
  return found == attributes.end() ? fallback : count_in(found->second, name);
}

std::vector<int64_t> first_pages(int64_t channels) {
  if (channels > kMostChannels) {
    fail(Code::ResourceExhausted, "{} channels as pages are past the limit of {}", channels,
         kMostChannels);
  }
  std::vector<int64_t> pages(std::max<int64_t>(channels, 1));
  std::ranges::iota(pages, 0);
  return pages;
}

// ImageJ always puts the channels first.
ChannelPages read_imagej(std::string_view description) {
  const auto count = [&](const std::string& key) {
    const size_t at = description.find("\n" + key + "=");
    return at == std::string_view::npos ? 1
                                        : count_in(description.substr(at + key.size() + 2), key);
  };
  return {first_pages(count("channels")), count("images") > count("channels")};
}

// What OME-XML says of its first image.
struct OmeImage {
  // Planes that follow one another in one file.
  struct Run {
    Attributes attributes;
    // Empty if it is this one.
    std::string file;
  };

  void open(std::string_view element, Attributes attributes) {
    if (element == "OME") root = attributes;
    if (element == "Image") ++images;
    is_in_uuid = images == 1 && element == "UUID" && !runs.empty();
    if (images != 1) return;
    if (element == "Pixels") pixels = attributes;
    if (element == "Channel") channels.push_back(attributes);
    if (element == "TiffData") runs.push_back({std::move(attributes)});
  }

  Attributes root;
  int64_t images = 0;
  Attributes pixels;
  std::vector<Attributes> channels;
  std::vector<Run> runs;
  bool is_in_uuid = false;
};

OmeImage parse_ome(std::string_view description) {
  OmeImage image;
  const std::shared_ptr<XML_ParserStruct> parser(XML_ParserCreate(nullptr), XML_ParserFree);
  XML_SetUserData(parser.get(), &image);
  XML_SetElementHandler(
      parser.get(),
      [](void* data, const char* name, const char** pairs) {
        Attributes attributes;
        for (; *pairs != nullptr; pairs += 2) attributes[pairs[0]] = pairs[1];
        const std::string_view element = name;
        static_cast<OmeImage*>(data)->open(element.substr(element.find(':') + 1),
                                           std::move(attributes));
      },
      [](void* data, const char*) { static_cast<OmeImage*>(data)->is_in_uuid = false; });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const char* characters, int length) {
    auto& found = *static_cast<OmeImage*>(data);
    if (found.is_in_uuid) found.runs.back().file.append(characters, length);
  });
  const auto length = static_cast<int>(std::min<size_t>(description.size(), INT32_MAX));
  if (XML_Parse(parser.get(), description.data(), length, 1) != XML_STATUS_OK) {
    reject_damaged(text("its OME-XML, at line {}: {}", XML_GetCurrentLineNumber(parser.get()),
                        XML_ErrorString(XML_GetErrorCode(parser.get()))));
  }
  return image;
}

// Planes are numbered in the DimensionOrder, such as XYCZT, whose earlier letters change faster.
int64_t plane_number(const OmeImage& image, int64_t channels, const Attributes& first) {
  const auto order = image.pixels.find("DimensionOrder");
  int64_t number = 0;
  int64_t stride = 1;
  for (const char axis : order == image.pixels.end() ? "XYCZT" : order->second) {
    if (axis == 'X' || axis == 'Y') continue;
    number =
        checked_add(number, checked_multiply(number_or(first, text("First{}", axis), 0), stride));
    stride = checked_multiply(
        stride, axis == 'C' ? channels : number_or(image.pixels, text("Size{}", axis), 1));
  }
  return number;
}

int64_t page_of_channel(const OmeImage& image, int64_t channels, int64_t channel) {
  const int64_t plane = plane_number(image, channels, {{"FirstC", std::to_string(channel)}});
  if (image.runs.empty()) return plane;
  for (const auto& [attributes, file] : image.runs) {
    const int64_t place = plane - plane_number(image, channels, attributes);
    const int64_t unless_given = attributes.contains("IFD") ? 1 : INT64_MAX;
    if (place < 0 || place >= number_or(attributes, "PlaneCount", unless_given)) continue;
    const auto own = image.root.find("UUID");
    // A file that does not name itself is taken to be the one that holds the first plane.
    if (!file.empty() && file != (own != image.root.end() ? own->second : image.runs[0].file))
      return -1;
    return number_or(attributes, "IFD", 0) + place;
  }
  return -1;
}

ChannelPages read_ome(std::string_view description) {
  const OmeImage image = parse_ome(description);
  const int64_t per_page =
      image.channels.empty() ? 1 : number_or(image.channels[0], "SamplesPerPixel", 1);
  const int64_t count = number_or(image.pixels, "SizeC", 1) / std::max<int64_t>(per_page, 1);
  ChannelPages result{first_pages(count), image.images > 1 ||
                                              number_or(image.pixels, "SizeZ", 1) > 1 ||
                                              number_or(image.pixels, "SizeT", 1) > 1};
  const int64_t channels = std::ssize(result.pages);
  for (int64_t& page : result.pages) page = page_of_channel(image, channels, page);
  // A set of files, each with some of the channels or images. This one gives its own.
  if (std::erase(result.pages, -1) > 0) result.has_more = true;
  if (result.pages.empty()) result.pages = {0};
  return result;
}

}  // namespace

std::optional<ChannelPages> ChannelPages::of(std::string_view description) {
  if (description.starts_with("ImageJ=")) return read_imagej(description);
  const bool is_ome = description.contains("openmicroscopy.org") &&
                      (description.contains("<OME") || description.contains(":OME "));
  return is_ome ? std::optional(read_ome(description)) : std::nullopt;
}

}  // namespace convserve
