#include "imaging/zarr_image.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "imaging/zarr_conventions.h"

namespace convserve {
namespace {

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

Spacing spacing_in(const Document& pyramid, int64_t level, const std::string& axes) {
  const Document& described = pyramid.value("axes", Document::array());
  if (described.size() != axes.size()) return {};
  std::vector<double> scale(axes.size(), 1);
  std::vector<double> shift(axes.size());
  for (const Document& holder : {pyramid.at("datasets").at(level), pyramid})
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

// GDAL 3.13 gives wrong values unless the order is its own inverse.
void require_simple_transposes(const Document& codecs) {
  for (const Document& codec : codecs) {
    if (!codec.is_object()) continue;
    const Document settings = codec.value("configuration", Document::object());
    require_simple_transposes(settings.value("codecs", Document::array()));
    if (codec.at("name") != "transpose" || !settings.at("order").is_array()) continue;
    const Document& order = settings["order"];
    for (size_t axis = 0; axis < order.size(); ++axis) {
      if (order.at(order[axis].get<size_t>()) != axis)
        reject("chunks that are transposed to {} are not supported", order.dump());
    }
  }
}

ZarrImage describe(const ZarrNode& root, const DecodeOptions& options) {
  // bioformats2raw puts each image of a file in a numbered group.
  const ZarrNode group = root.ome().contains("bioformats2raw.layout") ? root.child("0") : root;
  const Document pyramid = group.ome().value("/multiscales/0"_json_pointer, Document::object());
  std::vector<ZarrNode> levels;
  if (group.is_array()) {
    levels.push_back(group);
  } else {
    for (const Document& level : pyramid.value("datasets", Document::array()))
      levels.push_back(group.child(level.at("path")));
  }
  if (levels.empty())
    reject("the Zarr group is not an OME-Zarr image; give the path of one of its arrays");

  const ZarrNode& largest = levels[0];
  const Shape shape = largest.shape();
  ZarrImage image;
  for (const Document& names : {pyramid.value("axes", Document()), largest.axis_names()}) {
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
  require_simple_transposes(chosen.own.value("codecs", Document::array()));
  // The reader moves it from level 0 to the chosen one again.
  const auto ratio = [&](int64_t ImageSize::* side) {
    return static_cast<double>(image.levels[options.level].*side) /
           static_cast<double>(image.levels[0].*side);
  };
  image.spacing = ImageMetadata{.spacing = spacing_in(pyramid, options.level, image.axes)}
                      .on_grid({ratio(&ImageSize::width), ratio(&ImageSize::height)})
                      .spacing;
  image.georeferencing = place_of(largest, group, image.axes);
  image.values = values_of(chosen, /*is_on_map=*/!image.georeferencing.empty());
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
