#include "imaging/zarr_documents.h"

#include <zstd.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace convserve {
namespace {

using Fields = nlohmann::ordered_json;

constexpr int kZstdLevel = 1;
constexpr std::string_view kZarrAxes = "tczyx";

struct ArrayDescription {
  DType dtype;
  Shape shape;
  Shape chunk;
  std::vector<std::string> axes;
  Fields fill_value;
  Fields attributes = Fields::object();
};

void add_array(const std::string& name, const ArrayDescription& array, bool is_version_3,
               std::map<std::string, std::string>& files) {
  if (is_version_3) {
    files[name + "/zarr.json"] = Fields{
        {"zarr_format", 3},
        {"node_type", "array"},
        {"shape", array.shape},
        {"data_type", name_of(array.dtype)},
        {"chunk_grid", {{"name", "regular"}, {"configuration", {{"chunk_shape", array.chunk}}}}},
        {"chunk_key_encoding", {{"name", "default"}, {"configuration", {{"separator", "/"}}}}},
        {"fill_value", array.fill_value},
        {"codecs",
         {{{"name", "bytes"}, {"configuration", {{"endian", "little"}}}},
          {{"name", "zstd"}, {"configuration", {{"level", kZstdLevel}, {"checksum", false}}}}}},
        {"dimension_names", array.axes},
        {"attributes",
         array.attributes}}.dump(2);
    return;
  }
  const int64_t width = size_of(array.dtype);
  files[name + "/.zarray"] = Fields{{"zarr_format", 2},
                                    {"shape", array.shape},
                                    {"chunks", array.chunk},
                                    {"dtype", text("{}{}{}", width == 1 ? '|' : '<',
                                                   is_floating(array.dtype) ? 'f' : 'u', width)},
                                    {"compressor", {{"id", "zstd"}, {"level", kZstdLevel}}},
                                    {"fill_value", array.fill_value},
                                    {"order", "C"},
                                    {"filters", nullptr},
                                    {"dimension_separator", "/"}}
                                 .dump(2);
  Fields attributes = array.attributes;
  attributes["_ARRAY_DIMENSIONS"] = array.axes;
  files[name + "/.zattrs"] = attributes.dump(2);
}

// In Zarr's `spatial` and `proj` conventions, and for GDAL before 3.13 as `_CRS`.
Fields attributes_for(const Georeferencing& place) {
  if (!place.transform) return Fields::object();
  const auto convention = [](const char* name, const char* uuid) {
    return Fields{{"name", name}, {"uuid", uuid}};
  };
  const std::array<double, 6>& t = *place.transform;
  Fields attributes = {
      {"zarr_conventions",
       Fields::array({convention("spatial:", "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4")})},
      {"spatial:dimensions", Fields::array({"y", "x"})},
      {"spatial:transform", {t[1], t[2], t[0], t[4], t[5], t[3]}}};
  if (place.crs.empty()) return attributes;
  const bool is_code = place.crs.starts_with("EPSG:");
  attributes["zarr_conventions"].push_back(
      convention("proj:", "f17cb550-5864-4468-aeb7-f3180cfb622f"));
  attributes[is_code ? "proj:code" : "proj:wkt2"] = as_utf8(place.crs);
  attributes["_CRS"] = {{"wkt", as_utf8(place.crs)}};
  return attributes;
}

// xarray and older versions of GDAL place a grid by the centres of its rows and columns.
void add_coordinates(const Georeferencing& place, ImageSize size, bool is_version_3,
                     std::map<std::string, std::string>& files) {
  if (!place.transform) return;
  const std::array<double, 6>& t = *place.transform;
  if (t[2] != 0 || t[4] != 0) return;
  for (const auto& [name, length, start, step] :
       {std::tuple{"x", size.width, t[0], t[1]}, {"y", size.height, t[3], t[5]}}) {
    std::vector<double> centres(length);
    for (size_t i = 0; i < centres.size(); ++i)
      centres[i] = start + ((static_cast<double>(i) + 0.5) * step);
    add_array(name, {DType::Float64, {length}, {length}, {name}, "NaN"}, is_version_3, files);
    files[text("{}/{}0", name, is_version_3 ? "c/" : "")] =
        compress_chunk(Tensor::from_reals({DType::Float64, {length}}, centres).bytes());
  }
}

Fields pyramid_for(const std::vector<std::string>& names, const Spacing& spacing) {
  Fields axes;
  std::vector<double> scale;
  std::vector<double> shift;
  for (const std::string& name : names) {
    const size_t i = std::string_view("xyz").find(name);
    const bool is_space = i != std::string_view::npos;
    const double step = is_space ? spacing.size[i] : name == "t" ? spacing.seconds : 0;
    Fields axis = {{"name", name}, {"type", is_space ? "space" : name == "t" ? "time" : "channel"}};
    if (step > 0 && (!is_space || spacing.is_in_micrometres))
      axis["unit"] = is_space ? "micrometer" : "second";
    axes.push_back(axis);
    scale.push_back(step > 0 ? step : 1);
    shift.push_back(is_space ? spacing.origin[i] : 0);
  }
  const Fields steps = {{{"type", "scale"}, {"scale", scale}},
                        {{"type", "translation"}, {"translation", shift}}};
  return {{"axes", axes},
          {"datasets", Fields::array({{{"path", "0"}, {"coordinateTransformations", steps}}})}};
}

}  // namespace

std::string compress_chunk(std::string_view bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const size_t length =
      ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), kZstdLevel);
  if (ZSTD_isError(length) != 0) fail(Code::Internal, "zstd: {}", ZSTD_getErrorName(length));
  packed.resize(length);
  return packed;
}

ZarrDocuments::ZarrDocuments(const ImageFormat& format, ImageSize size, int64_t chunk_side)
    : format_(format),
      sizes_{format.metadata.stack.times, format.pixels.shape[2], format.metadata.stack.depths,
             size.height, size.width},
      chunk_side_(chunk_side),
      is_version_3_(format.encoding == Encoding::Zarr) {
  const Georeferencing& place = format.metadata.georeferencing;
  if (!place.empty() && !place.transform)
    reject(
        "Zarr has no place for the image's control points or RPCs; warp it first, or ask for tiff");
}

std::string ZarrDocuments::chunk_name(const Index& at) const {
  std::string name = is_version_3_ ? "0/c" : "0";
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (has_axis(axis)) name += text("/{}", at[axis]);
  }
  return name;
}

std::map<std::string, std::string> ZarrDocuments::files() const {
  const ImageMetadata& metadata = format_.metadata;
  const DType dtype = format_.pixels.dtype;
  ArrayDescription array{
      .dtype = dtype,
      .fill_value = is_floating(dtype) ? Fields("NaN") : Fields(highest_level(dtype)),
      .attributes = attributes_for(metadata.georeferencing)};
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    if (!has_axis(axis)) continue;
    array.shape.push_back(sizes_[axis]);
    array.chunk.push_back(axis >= 3 ? std::min(chunk_side_, sizes_[axis]) : 1);
    array.axes.emplace_back(kZarrAxes.substr(axis, 1));
  }
  std::map<std::string, std::string> files;
  add_array("0", array, is_version_3_, files);
  add_coordinates(metadata.georeferencing, {sizes_[3], sizes_[4]}, is_version_3_, files);
  Fields pyramid = pyramid_for(array.axes, metadata.spacing);
  if (is_version_3_) {
    const Fields ome = {{"version", "0.5"}, {"multiscales", Fields::array({pyramid})}};
    files["zarr.json"] =
        Fields{{"zarr_format", 3}, {"node_type", "group"}, {"attributes", {{"ome", ome}}}}.dump(2);
  } else {
    pyramid["version"] = "0.4";
    files[".zattrs"] = Fields{{"multiscales", Fields::array({pyramid})}}.dump(2);
    files[".zgroup"] = Fields{{"zarr_format", 2}}.dump(2);
  }
  return files;
}

}  // namespace convserve
