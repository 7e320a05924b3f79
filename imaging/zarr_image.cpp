#include "imaging/zarr_image.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace convserve {
namespace {

using Document = nlohmann::json;

// An array or a group, in either version.
class ZarrNode {
 public:
  ZarrNode(const ImageFile::Opener& opener, std::string path)
      : open_file(opener), folder(std::move(path)), own(parse("zarr.json")) {
    if (!own.is_null()) {
      attributes = own.value("attributes", Document::object());
      return;
    }
    own = parse(".zarray");
    if (const Document found = parse(".zattrs"); found.is_object()) attributes = found;
  }

  ZarrNode child(const std::string& path) const { return {open_file, folder + path + "/"}; }
  bool is_array() const { return own.contains("shape"); }
  // OME-Zarr 0.5 moved its keys under one of its own.
  const Document& ome() const {
    return attributes.contains("ome") ? attributes["ome"] : attributes;
  }

  Shape shape() const {
    if (!is_array()) reject_damaged(text("the array {} is missing", in_quotes(folder)));
    return own["shape"];
  }

  const ImageFile::Opener& open_file;
  std::string folder;
  Document own;
  Document attributes = Document::object();

 private:
  // Python writes NaN and Infinity as bare words, which are not JSON.
  Document parse(const std::string& name) const {
    constexpr int64_t kLargest = 16 << 20;
    const std::shared_ptr<ByteBuffer> file = open_file(folder + name);
    if (!file) return {};
    if (file->size() > kLargest) reject("{} is larger than 16 MiB", in_quotes(folder + name));
    std::string written(file->size(), '\0');
    file->read(0, std::as_writable_bytes(std::span(written)));
    for (const std::string_view word : {": NaN", ": Infinity", ": -Infinity"}) {
      for (size_t at = 0; (at = written.find(word, at)) != std::string::npos;)
        written.replace(at, word.size(), ": null");
    }
    Document parsed = Document::parse(written, nullptr, /*allow_exceptions=*/false);
    if (!parsed.is_object()) reject_damaged(in_quotes(folder + name) + " is not a JSON object");
    return parsed;
  }
};

// Empty unless each has a name that is known.
std::string axes_named(const Document& names) {
  static const std::map<std::string, char> letters = {
      {"t", 't'},    {"time", 't'},     {"c", 'c'}, {"channel", 'c'}, {"channels", 'c'},
      {"band", 'c'}, {"bands", 'c'},    {"z", 'z'}, {"depth", 'z'},   {"y", 'y'},
      {"lat", 'y'},  {"latitude", 'y'}, {"x", 'x'}, {"lon", 'x'},     {"longitude", 'x'}};
  std::string axes;
  for (const Document& axis : names) {
    const Document& name = axis.is_object() ? axis.at("name") : axis;
    const auto found =
        name.is_string() ? letters.find(lower_case(name.get<std::string>())) : letters.end();
    if (found == letters.end() || axes.contains(found->second)) return "";
    axes += found->second;
  }
  return axes.contains('x') && axes.contains('y') ? axes : "";
}

// The readings of the axes that give the model the channels that it takes.
std::string axes_from_sizes(const Shape& shape, const DecodeOptions& options) {
  using Readings = std::vector<std::string>;
  const std::array<Readings, 4> by_rank = {
      Readings{"yx"}, options.takes_volume ? Readings{"zyx"} : Readings{"cyx", "yxc", "zyx"},
      options.takes_volume ? Readings{"czyx", "zyxc"} : Readings{"zcyx", "zyxc"},
      Readings{"tczyx"}};
  if (shape.size() < 2 || shape.size() > 5)
    reject("an image has 2 to 5 axes, but the Zarr array is {}", format_shape(shape));
  Readings readings = by_rank[shape.size() - 2];
  if (readings.size() == 1) return readings[0];
  const bool is_count_open = !options.picked.empty() || options.model_channels == kDynamic;
  std::erase_if(readings, [&](const std::string& axes) {
    if (!axes.contains('c'))
      return is_count_open || options.model_channels != 1 || shape[0] == 1 || shape[2] == 1;
    const int64_t channels = shape[axes.find('c')];
    if (!is_count_open) return channels != options.model_channels;
    return channels >= std::min(shape[axes.find('y')], shape[axes.find('x')]);
  });
  if (readings.size() != 1) {
    reject(
        "the axes of the Zarr array {} are ambiguous for this model; name them t, c, z, y and x in "
        "its dimension_names or _ARRAY_DIMENSIONS",
        format_shape(shape));
  }
  return readings[0];
}

// Applies a list of OME-Zarr's transformations.
void transform(const Document& steps, std::vector<double>& scale, std::vector<double>& shift) {
  for (const Document& step : steps) {
    for (size_t i = 0; i < scale.size(); ++i) {
      const double factor = step.contains("scale") ? step["scale"].at(i).get<double>() : 1;
      scale[i] *= factor;
      shift[i] = (shift[i] * factor) +
                 (step.contains("translation") ? step["translation"].at(i).get<double>() : 0);
    }
  }
}

Spacing spacing_in(const Document& pyramid, const std::string& axes) {
  const Document& described = pyramid.value("axes", Document::array());
  if (described.size() != axes.size()) return {};
  std::vector<double> scale(axes.size(), 1);
  std::vector<double> shift(axes.size());
  for (const Document& holder : {pyramid.at("datasets").at(0), pyramid})
    transform(holder.value("coordinateTransformations", Document::array()), scale, shift);
  const auto unit_of = [&](size_t axis) {
    return described[axis].is_object() ? described[axis].value("unit", "") : "";
  };
  Spacing spacing{.is_in_micrometres = micrometres_in(unit_of(axes.find('x'))) > 0};
  for (size_t i = 0; i < 3; ++i) {
    const size_t axis = axes.find("xyz"[i]);
    if (axis == std::string::npos) continue;
    const double unit = spacing.is_in_micrometres ? micrometres_in(unit_of(axis)) : 1;
    spacing.size[i] = scale[axis] * unit;
    spacing.origin[i] = shift[axis] * unit;
  }
  if (const size_t axis = axes.find('t'); axis != std::string::npos)
    spacing.seconds = scale[axis] * seconds_in(unit_of(axis));
  return spacing;
}

// By Zarr's `spatial` and `proj` conventions, or GDAL's older `_CRS`.
Georeferencing place_in(const Document& attributes) {
  if (!attributes.contains("spatial:transform")) return {};
  const auto t = attributes["spatial:transform"].get<std::array<double, 6>>();
  Georeferencing place{.transform = std::array{t[2], t[0], t[1], t[5], t[3], t[4]}};
  if (attributes.value("spatial:registration", "pixel") == "node") {
    place.transform =
        std::array{t[2] - ((t[0] + t[1]) / 2), t[0], t[1], t[5] - ((t[3] + t[4]) / 2), t[3], t[4]};
  }
  for (const char* key : {"/proj:code", "/_CRS/wkt", "/proj:wkt2"}) {
    const Document crs = attributes.value(Document::json_pointer(key), Document());
    if (crs.is_string()) place.crs = crs;
  }
  return place;
}

ZarrImage describe(const ZarrNode& root, const DecodeOptions& options) {
  // bioformats2raw puts each image of a file in a numbered group.
  const ZarrNode group = root.ome().contains("bioformats2raw.layout") ? root.child("0") : root;
  const Document pyramid = group.ome().value("/multiscales/0"_json_pointer, Document::object());
  std::vector<ZarrNode> levels;
  if (group.is_array()) levels.push_back(group);
  for (const Document& level : pyramid.value("datasets", Document::array())) {
    if (!group.is_array()) levels.push_back(group.child(level.at("path")));
  }
  if (levels.empty())
    reject("the Zarr group is not an OME-Zarr image; give the path of one of its arrays");

  const ZarrNode& largest = levels[0];
  const Shape shape = largest.shape();
  ZarrImage image;
  for (const Document& names :
       {pyramid.value("axes", Document()), largest.own.value("dimension_names", Document()),
        largest.attributes.value("_ARRAY_DIMENSIONS", Document())}) {
    if (image.axes.size() != shape.size()) image.axes = axes_named(names);
  }
  image.names_its_axes = !shape.empty() && image.axes.size() == shape.size();
  if (!image.names_its_axes) image.axes = axes_from_sizes(shape, options);
  for (const ZarrNode& level : levels) {
    const Shape sizes = level.shape();
    if (sizes.size() != shape.size() || std::ranges::min(sizes) < 1)
      reject("the Zarr array {} holds no image", format_shape(sizes));
    image.levels.push_back({sizes[image.axes.find('y')], sizes[image.axes.find('x')]});
  }
  require_level(image.levels, options.level);
  const ZarrNode& chosen = levels[options.level];
  image.folder = chosen.folder;
  image.has_fill_value = !chosen.own.value("fill_value", Document()).is_null();
  image.spacing = spacing_in(pyramid, image.axes);
  if (const size_t z = image.axes.find('z'); z != std::string::npos) {
    const double ratio = static_cast<double>(shape[z]) / static_cast<double>(chosen.shape()[z]);
    image.spacing = ImageMetadata{.spacing = image.spacing}.on_grid({.scale_z = ratio}).spacing;
  }
  Document attributes = group.attributes;
  attributes.update(largest.attributes);
  image.georeferencing = place_in(attributes);
  return image;
}

}  // namespace

ZarrImage ZarrImage::read(const ImageFile::Opener& open_file, const DecodeOptions& options) {
  try {
    return describe({open_file, ""}, options);
  } catch (const Document::exception& error) {
    reject_damaged(text("its Zarr metadata: {}", as_utf8(error.what())));
  }
}

}  // namespace convserve
