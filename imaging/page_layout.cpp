#include "imaging/page_layout.h"

#include <expat.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "imaging/decoder.h"

namespace convserve {
namespace {

constexpr int64_t kMostChannels = 1024;
constexpr int64_t kMostPages = 1 << 20;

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

// The positive number at the start of `written`, or else 0.
double length_in(std::string_view written) {
  double length = 0;
  std::from_chars(written.begin(), written.end(), length);
  return std::isnormal(length) && length > 0 ? length : 0;
}

int64_t count_pages(const Stack& stack, int64_t channels) {
  if (channels > kMostChannels) {
    fail(Code::ResourceExhausted, "{} channels as pages are past the limit of {}", channels,
         kMostChannels);
  }
  require_few_planes(stack.planes());
  if (stack.planes() * channels > kMostPages) {
    fail(Code::ResourceExhausted, "{} pages are past the limit of {}", stack.planes() * channels,
         kMostPages);
  }
  return stack.planes() * channels;
}

// ImageJ always puts the channels first, and then the depths.
PageLayout read_imagej(std::string_view description, int64_t per_page, Resolution per_unit) {
  const auto value = [&](const std::string& key, std::string_view fallback) {
    const size_t at = description.find("\n" + key + "=");
    if (at == std::string_view::npos) return fallback;
    const std::string_view rest = description.substr(at + key.size() + 2);
    return rest.substr(0, rest.find('\n'));
  };
  const auto count = [&](const std::string& key) {
    return std::max<int64_t>(count_in(value(key, "1"), key), 1);
  };
  // Bio-Formats counts the three colours of a page as channels, which ImageJ itself does not.
  const int64_t channels = count("channels") / (count("channels") % per_page == 0 ? per_page : 1);
  PageLayout layout{.stack = {count("frames"), count("slices"), true}};
  if (layout.stack.planes() == 1)
    layout.stack.depths = std::max<int64_t>(count("images") / count("channels"), 1);
  layout.pages.resize(count_pages(layout.stack, channels));
  std::ranges::iota(layout.pages, 0);
  const double unit = micrometres_in(as_utf8(value("unit", "")));
  const auto step = [&](double pixels) { return pixels > 0 ? unit / pixels : 0; };
  layout.spacing = {
      .size = {step(per_unit.across), step(per_unit.down), unit * length_in(value("spacing", "1"))},
      .seconds = length_in(value("finterval", "")) * seconds_in(value("tunit", "s"))};
  return layout;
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

// For each plane of the image, by its number. Negative for one that is in another file.
std::vector<int64_t> pages_of_planes(const OmeDocument& document, const OmeImage& image,
                                     int64_t channels, int64_t count) {
  std::vector<int64_t> pages(count, -1);
  if (image.runs.empty()) std::ranges::iota(pages, 0);
  for (const PlaneRun& run : image.runs) {
    const int64_t first = plane_number(image, channels, run.attributes);
    const int64_t page = number_or(run.attributes, "IFD", 0);
    const int64_t length =
        number_or(run.attributes, "PlaneCount", run.attributes.contains("IFD") ? 1 : count);
    // Stopping at a plane that has a page keeps this linear, however the runs overlap.
    for (int64_t i = 0;
         document.holds(run) && i < std::min(length, count - first) && pages[first + i] < 0; ++i)
      pages[first + i] = page + i;
  }
  return pages;
}

Spacing spacing_of(Attributes pixels) {
  const auto measure = [&](const std::string& name, const char* usual_unit, auto factor) {
    return length_in(pixels[name]) *
           factor(pixels.try_emplace(name + "Unit", usual_unit).first->second);
  };
  return {.size = {measure("PhysicalSizeX", "um", micrometres_in),
                   measure("PhysicalSizeY", "um", micrometres_in),
                   measure("PhysicalSizeZ", "um", micrometres_in)},
          .seconds = measure("TimeIncrement", "s", seconds_in)};
}

// A data set may be spread over several files, each of which describes all of it. So the image is
// the first that this file has, with those of its times, depths and channels that are here.
PageLayout read_ome(std::string_view description, int64_t per_page) {
  // Units such as micrometres are often not in UTF-8.
  const OmeDocument document = parse_ome(as_utf8(description));
  const auto is_held = std::bind_front(&OmeDocument::holds, &document);
  const auto image = std::ranges::find_if(document.images, [&](const OmeImage& candidate) {
    return candidate.runs.empty() || std::ranges::any_of(candidate.runs, is_held);
  });
  if (image == document.images.end()) return {.pages = {0}, .has_more = true};

  const auto size = [&](const char* name, int64_t per = 1) {
    return std::max<int64_t>(number_or(image->pixels, name, 1) / per, 1);
  };
  Stack all{size("SizeT"), size("SizeZ")};
  // Some writers count only this file's planes, and number them among all.
  for (const PlaneRun& run : image->runs) {
    all.times = std::max(all.times, number_or(run.attributes, "FirstT", 0) + 1);
  }
  const int64_t channels = size("SizeC", per_page);
  const std::vector<int64_t> pages =
      pages_of_planes(document, *image, channels, count_pages(all, channels));
  Index strides;
  for (const char* first : {"FirstT", "FirstZ", "FirstC"})
    strides.push_back(plane_number(*image, channels, {{first, "1"}}));

  PageLayout layout{.spacing = spacing_of(image->pixels)};
  std::array<std::set<int64_t>, 3> held;
  for_each_index(whole_box({all.times, all.depths, channels}), [&](const Index& at) {
    const int64_t plane = std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0});
    if (plane >= std::ssize(pages) || pages[plane] < 0) return;
    layout.pages.push_back(pages[plane]);
    for (size_t axis = 0; axis < at.size(); ++axis) held[axis].insert(at[axis]);
  });
  if (layout.pages.empty()) return {.pages = {0}, .has_more = true};
  layout.stack = {std::ssize(held[0]), std::ssize(held[1]), true};
  if (std::ssize(layout.pages) != layout.stack.planes() * std::ssize(held[2]))
    reject_damaged("its OME-XML gives some depths or times fewer pages than others");
  layout.has_more = document.images.size() > 1 || layout.pages.size() < pages.size();
  return layout;
}

// tifffile notes an array's shape, and perhaps its axes. None where the pages are just depths.
std::optional<PageLayout> read_shaped(std::string_view description, int64_t page_samples) {
  const nlohmann::json noted =
      nlohmann::json::parse(description, nullptr, /*allow_exceptions=*/false);
  if (!noted.is_object() || !noted.contains("shape")) return std::nullopt;
  Shape shape;
  for (const nlohmann::json& size : noted["shape"]) {
    if (!size.is_number_unsigned() || size < 1 || size > INT32_MAX) return std::nullopt;
    shape.push_back(size);
  }
  std::string axes = noted.contains("axes") && noted["axes"].is_string() ? noted["axes"] : "";
  axes.resize(shape.size(), '?');
  for (int64_t samples = 1; samples < page_samples && !shape.empty(); shape.pop_back())
    samples = checked_multiply(samples, shape.back());
  // For times, depths and channels. Any other axis is taken for depths.
  Shape sizes(3, 1);
  Index strides(3, 0);
  int64_t count = 1;
  for (size_t axis = shape.size(); axis-- > 0; count = checked_multiply(count, shape[axis])) {
    const size_t kind = axes[axis] == 'T' ? 0 : 1 + static_cast<size_t>(axes[axis] == 'C');
    if (shape[axis] == 1) continue;
    if (sizes[kind] > 1 && strides[kind] * sizes[kind] != count)
      reject("the axes {} of its pages are ambiguous; save it as OME-TIFF", in_quotes(axes));
    if (sizes[kind] == 1) strides[kind] = count;
    sizes[kind] = checked_multiply(sizes[kind], shape[axis]);
  }
  if (sizes[1] == count && !noted.contains("truncated")) return std::nullopt;
  PageLayout layout{.stack = {sizes[0], sizes[1], true}};
  layout.pages.reserve(count_pages(layout.stack, sizes[2]));
  for_each_index(whole_box(sizes), [&](const Index& at) {
    layout.pages.push_back(std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0}));
  });
  return layout;
}

}  // namespace

std::optional<PageLayout> PageLayout::of(std::string_view description, ImageSize size,
                                         int64_t per_page, Resolution per_unit) {
  if (description.starts_with('{'))
    return read_shaped(description, element_count({size.height, size.width, per_page}));
  if (description.starts_with("ImageJ=")) return read_imagej(description, per_page, per_unit);
  const bool is_ome = description.contains("openmicroscopy.org") &&
                      (description.contains("<OME") || description.contains(":OME "));
  return is_ome ? std::optional(read_ome(description, per_page)) : std::nullopt;
}

std::string describe_pages(const Stack& stack, const Spacing& spacing, const TensorType& pixels) {
  std::string sizes;
  for (size_t i = 0; spacing.is_in_micrometres && i < spacing.size.size(); ++i) {
    if (spacing.size[i] > 0) sizes += text(R"( PhysicalSize{}="{}")", "XYZ"[i], spacing.size[i]);
  }
  if (spacing.seconds > 0) sizes += text(R"( TimeIncrement="{}")", spacing.seconds);
  return text(
      R"(<?xml version="1.0" encoding="UTF-8"?>)"
      R"(<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">)"
      R"(<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="{0}" Interleaved="true" SizeX="{1}" )"
      R"(SizeY="{2}" SizeC="{3}" SizeZ="{4}" SizeT="{5}"{6}>)"
      R"(<Channel ID="Channel:0:0" SamplesPerPixel="{3}"/><TiffData IFD="0" PlaneCount="{7}"/>)"
      "</Pixels></Image></OME>",
      pixels.dtype == DType::Float32 ? "float" : name_of(pixels.dtype), pixels.shape[1],
      pixels.shape[0], pixels.shape[2], stack.depths, stack.times, sizes, stack.planes());
}

}  // namespace convserve
