#include "imaging/channel_pages.h"

#include <expat.h>

#include <algorithm>
#include <charconv>
#include <functional>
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
ChannelPages read_imagej(std::string_view description, int64_t per_page) {
  const auto count = [&](const std::string& key) {
    const size_t at = description.find("\n" + key + "=");
    return at == std::string_view::npos ? 1
                                        : count_in(description.substr(at + key.size() + 2), key);
  };
  // Bio-Formats counts the three colours of a page as channels, which ImageJ itself does not.
  const int64_t channels = count("channels");
  return {first_pages(channels % per_page == 0 ? channels / per_page : channels),
          count("images") > channels};
}

// Planes that follow one another in one file.
struct PlaneRun {
  Attributes attributes;
  // Its UUID, or empty if it is this one.
  std::string file;
};

struct OmeImage {
  Attributes pixels;
  std::vector<PlaneRun> runs;
};

struct OmeDocument {
  void open(std::string_view element, Attributes attributes) {
    if (element == "OME") own_file = attributes["UUID"];
    if (element == "Pixels") images.push_back({attributes});
    if (element == "TiffData" && !images.empty())
      images.back().runs.push_back({std::move(attributes)});
    is_in_uuid = element == "UUID" && !images.empty() && !images.back().runs.empty();
  }

  // A file that does not name itself is taken to be the one that holds the first plane.
  bool holds(const PlaneRun& run) const {
    const bool is_named = !own_file.empty() || images[0].runs.empty();
    return run.file.empty() || run.file == (is_named ? own_file : images[0].runs[0].file);
  }

  std::string own_file;
  std::vector<OmeImage> images;
  bool is_in_uuid = false;
};

OmeDocument parse_ome(const std::string& description) {
  OmeDocument document;
  const std::shared_ptr<XML_ParserStruct> parser(XML_ParserCreate(nullptr), XML_ParserFree);
  XML_SetUserData(parser.get(), &document);
  XML_SetElementHandler(
      parser.get(),
      [](void* data, const char* name, const char** pairs) {
        Attributes attributes;
        for (; *pairs != nullptr; pairs += 2) attributes[pairs[0]] = pairs[1];
        const std::string_view element = name;
        static_cast<OmeDocument*>(data)->open(element.substr(element.find(':') + 1),
                                              std::move(attributes));
      },
      [](void* data, const char*) { static_cast<OmeDocument*>(data)->is_in_uuid = false; });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const char* characters, int length) {
    auto& found = *static_cast<OmeDocument*>(data);
    if (found.is_in_uuid) found.images.back().runs.back().file.append(characters, length);
  });
  const auto length = static_cast<int>(std::min<size_t>(description.size(), INT32_MAX));
  if (XML_Parse(parser.get(), description.data(), length, 1) != XML_STATUS_OK) {
    reject_damaged(text("its OME-XML, at line {}: {}", XML_GetCurrentLineNumber(parser.get()),
                        XML_ErrorString(XML_GetErrorCode(parser.get()))));
  }
  return document;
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

// Negative if that plane is in another file.
int64_t page_of_plane(const OmeDocument& document, const OmeImage& image, int64_t channels,
                      int64_t plane) {
  if (image.runs.empty()) return plane;
  for (const PlaneRun& run : image.runs) {
    const int64_t place = plane - plane_number(image, channels, run.attributes);
    const int64_t unless_given = run.attributes.contains("IFD") ? 1 : INT64_MAX;
    if (place >= 0 && place < number_or(run.attributes, "PlaneCount", unless_given))
      return document.holds(run) ? checked_add(number_or(run.attributes, "IFD", 0), place) : -1;
  }
  return -1;
}

// A data set may be spread over several files, each of which describes all of it. So the image,
// the depth and the time are the first that this file has.
ChannelPages read_ome(std::string_view description, int64_t per_page) {
  // Units such as micrometres are often not in UTF-8, and are not needed.
  const OmeDocument document = parse_ome(as_utf8(description));
  const auto is_held = std::bind_front(&OmeDocument::holds, &document);
  const auto image = std::ranges::find_if(document.images, [&](const OmeImage& candidate) {
    return candidate.runs.empty() || std::ranges::any_of(candidate.runs, is_held);
  });
  if (image == document.images.end()) return {{0}, true};

  const auto size = [&](const char* name) { return number_or(image->pixels, name, 1); };
  ChannelPages result{first_pages(size("SizeC") / per_page),
                      document.images.size() > 1 || size("SizeZ") > 1 || size("SizeT") > 1};
  const int64_t channels = std::ssize(result.pages);
  const auto first_run = std::ranges::find_if(image->runs, is_held);
  Attributes plane = first_run != image->runs.end() ? first_run->attributes : Attributes{};
  for (int64_t& page : result.pages) {
    plane["FirstC"] = std::to_string(page);
    page = page_of_plane(document, *image, channels, plane_number(*image, channels, plane));
  }
  if (std::erase(result.pages, -1) > 0) result.has_more = true;
  if (result.pages.empty()) result.pages = {0};
  return result;
}

}  // namespace

std::optional<ChannelPages> ChannelPages::of(std::string_view description, int64_t per_page) {
  if (description.starts_with("ImageJ=")) return read_imagej(description, per_page);
  const bool is_ome = description.contains("openmicroscopy.org") &&
                      (description.contains("<OME") || description.contains(":OME "));
  return is_ome ? std::optional(read_ome(description, per_page)) : std::nullopt;
}

}  // namespace convserve
