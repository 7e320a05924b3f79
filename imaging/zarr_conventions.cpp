#include "imaging/zarr_conventions.h"

#include <glib.h>

#include <cmath>
#include <cstring>

#include "base/text.h"
#include "imaging/gdal/module.h"

namespace convserve {
namespace {

std::string crs_in(const Document& attributes) {
  for (const char* key : {"/proj:wkt2", "/_CRS/wkt", "/crs_wkt", "/spatial_ref", "/proj:code"}) {
    const Document crs = attributes.value(Document::json_pointer(key), Document());
    if (crs.is_string()) return crs;
  }
  return "";
}

// CF keeps it in an array without axes, which the image names.
std::string crs_beside(const ZarrNode& array) {
  for (const std::string& name :
       {array.attributes.value("grid_mapping", "spatial_ref"), std::string("crs")}) {
    if (std::string crs = crs_in(array.sibling(name).attributes); !crs.empty()) return crs;
  }
  return "";
}

struct Ruler {
  double edge;
  double step;
};

// From an axis's array of pixel centres. None unless they are evenly spaced.
std::optional<Ruler> ruler_of(const ZarrNode& array, size_t axis) {
  constexpr int64_t kLongest = 1 << 24;
  const ZarrNode centres = array.sibling(array.axis_names().at(axis));
  const int64_t length = array.shape()[axis];
  if (!centres.is_array() || centres.shape() != Shape{length} || length < 2 || length > kLongest)
    return std::nullopt;
  const auto stored = gdal::module().open_zarr(
      [&](const std::string& name) { return centres.open_file(centres.folder + name); });
  if (element_count(stored->chunk) > kLongest) return std::nullopt;
  Tensor read({DType::Float64, {length}});
  stored->read(View::row_major(read.type()), read.data());
  const std::span<const double> at = read.elements<double>();
  const double step = (at.back() - at.front()) / static_cast<double>(length - 1);
  for (size_t i = 0; i < at.size(); ++i) {
    if (!(std::abs(at[i] - at[0] - (step * static_cast<double>(i))) < std::abs(step) / 10))
      return std::nullopt;
  }
  return Ruler{at.front() - (step / 2), step};
}

// In version 3, xarray writes a real number as the Base64 of its eight bytes.
std::optional<double> number_in(const Document& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.is_string()) return std::nullopt;
  std::string bytes = value;
  gsize length = 0;
  if (bytes.size() > 1) g_base64_decode_inplace(bytes.data(), &length);
  double number = 0;
  if (length != sizeof number) return std::nullopt;
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

}  // namespace

Georeferencing place_of(const ZarrNode& array, const ZarrNode& group, const std::string& axes) {
  Document attributes = group.attributes;
  attributes.update(array.attributes);
  Georeferencing place{.crs = crs_in(attributes)};
  if (attributes.contains("spatial:transform")) {
    const auto t = attributes["spatial:transform"].get<std::array<double, 6>>();
    const double back = attributes.value("spatial:registration", "pixel") == "node" ? 0.5 : 0;
    place.transform = std::array{t[2] - (back * (t[0] + t[1])), t[0], t[1],
                                 t[5] - (back * (t[3] + t[4])), t[3], t[4]};
    return place;
  }
  const Document names = array.axis_names();
  if (names.size() != axes.size() || !names[axes.find('x')].is_string() ||
      !names[axes.find('y')].is_string())
    return {};
  if (place.crs.empty()) place.crs = crs_beside(array);
  if (place.crs.empty() && lower_case(names[axes.find('x')].get<std::string>()).starts_with("lon"))
    place.crs = "EPSG:4326";
  if (place.crs.empty()) return {};
  const std::optional<Ruler> x = ruler_of(array, axes.find('x'));
  const std::optional<Ruler> y = ruler_of(array, axes.find('y'));
  if (!x || !y) return {};
  place.transform = std::array{x->edge, x->step, 0.0, y->edge, 0.0, y->step};
  return place;
}

// To Zarr itself a fill value is only a chunk's default, and version 3 must have one, usually 0.
ZarrValues values_of(const ZarrNode& array, bool is_on_map) {
  ZarrValues values{.scale = array.attributes.value("scale_factor", 1.0),
                    .offset = array.attributes.value("add_offset", 0.0)};
  const Document fill = array.own.value("fill_value", Document());
  if (is_on_map && fill.is_number() && (fill != 0 || array.own.value("zarr_format", 2) == 2))
    values.no_data = fill.get<double>();
  for (const char* key : {"missing_value", "nodata", "_FillValue"}) {
    const std::optional<double> number = number_in(array.attributes.value(key, Document()));
    if (number && !std::isnan(*number)) values.no_data = number;
  }
  return values;
}

}  // namespace convserve
