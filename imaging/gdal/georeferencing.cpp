#include "imaging/gdal/georeferencing.h"

#include <gdal_priv.h>
#include <gdaljp2metadata.h>

#include "imaging/gdal/sandbox.h"

namespace convserve::gdal {
namespace {

constexpr std::array kPixelTerms = {std::pair{"LINE_OFF", &Polynomials::row_offset},
                                    std::pair{"SAMP_OFF", &Polynomials::column_offset},
                                    std::pair{"LINE_SCALE", &Polynomials::row_scale},
                                    std::pair{"SAMP_SCALE", &Polynomials::column_scale}};

std::optional<Polynomials> polynomials_in(CSLConstList items) {
  if (CSLCount(items) == 0) return std::nullopt;
  Polynomials polynomials;
  for (const std::string item : std::span(items, CSLCount(items))) {
    const size_t equals = item.find('=');
    polynomials.terms[item.substr(0, equals)] = item.substr(equals + 1);
  }
  for (const auto& [name, term] : kPixelTerms) {
    polynomials.*term = CPLAtof(polynomials.terms[name].c_str());
    polynomials.terms.erase(name);
  }
  return polynomials;
}

std::vector<ControlPoint> control_points_in(const GDAL_GCP* first, int count) {
  std::vector<ControlPoint> points;
  for (const GDAL_GCP& point : std::span(first, count)) {
    points.push_back(
        {point.dfGCPPixel, point.dfGCPLine, {point.dfGCPX, point.dfGCPY, point.dfGCPZ}});
  }
  return points;
}

std::array<double, 6> as_array(const GDALGeoTransform& t) {
  return {t.xorig, t.xscale, t.xrot, t.yorig, t.yrot, t.yscale};
}

void take_crs(const OGRSpatialReference* crs, Georeferencing& place) {
  if (crs == nullptr || crs->IsEmpty()) return;
  constexpr std::array<const char*, 2> kOptions = {"FORMAT=WKT2_2019", nullptr};
  place.crs = crs->exportToWkt(kOptions.data());
  place.epoch = crs->GetCoordinateEpoch();
}

OGRSpatialReference crs_of(const Georeferencing& place) {
  OGRSpatialReference crs;
  if (place.crs.empty()) return crs;
  crs.SetAxisMappingStrategy(OAMS_TRADITIONAL_GIS_ORDER);
  // PROJ's own syntax can name files.
  const bool is_read =
      place.crs.starts_with("EPSG:")
          ? crs.importFromEPSG(static_cast<int>(CPLAtoGIntBig(&place.crs[5]))) == OGRERR_NONE
          : crs.importFromWkt(place.crs.c_str()) == OGRERR_NONE;
  if (!is_read) reject("the image's coordinate system is not one that PROJ knows");
  crs.SetCoordinateEpoch(place.epoch);
  return crs;
}

}  // namespace

void to_longitude_and_latitude(const Georeferencing& place, std::span<double> x,
                               std::span<double> y) {
  Sandbox sandbox({}, false);
  const Sandbox::Scope scope(sandbox);
  const OGRSpatialReference from = crs_of(place);
  OGRSpatialReference to;
  to.SetWellKnownGeogCS("CRS84");
  const std::unique_ptr<OGRCoordinateTransformation> change(
      OGRCreateCoordinateTransformation(&from, &to));
  const std::array<double, 6> t = place.transform.value_or(std::array<double, 6>{});
  for (size_t i = 0; i < x.size(); ++i) {
    std::tie(x[i], y[i]) =
        std::pair{t[0] + (x[i] * t[1]) + (y[i] * t[2]), t[3] + (x[i] * t[4]) + (y[i] * t[5])};
  }
  if (!change || (!x.empty() && change->Transform(x.size(), x.data(), y.data()) == FALSE)) {
    reject("the image's coordinates cannot be turned into longitude and latitude ({})",
           sandbox.take_error());
  }
}

Georeferencing georeferencing_of(GDALDataset& dataset, bool with_crs) {
  Georeferencing place{.polynomials = polynomials_in(dataset.GetMetadata("RPC"))};
  // A GeoTIFF holds a grid or control points, not both.
  if (GDALGeoTransform transform; dataset.GetGeoTransform(transform) == CE_None) {
    place.transform = as_array(transform);
  } else {
    place.control_points = control_points_in(dataset.GetGCPs(), dataset.GetGCPCount());
  }
  if (!with_crs) return place;
  take_crs(place.control_points.empty() ? dataset.GetSpatialRef() : dataset.GetGCPSpatialRef(),
           place);
  const char* sampling = dataset.GetMetadataItem(GDALMD_AREA_OR_POINT);
  place.is_point_sampled = sampling != nullptr && EQUAL(sampling, GDALMD_AOP_POINT);
  return place;
}

void set_georeferencing(GDALDataset& dataset, const Georeferencing& place) {
  const OGRSpatialReference crs = crs_of(place);
  // GDAL would write the control points of a point-sampled image a pixel off.
  if (place.is_point_sampled && place.control_points.empty())
    dataset.SetMetadataItem(GDALMD_AREA_OR_POINT, GDALMD_AOP_POINT);
  if (place.transform) dataset.SetGeoTransform(GDALGeoTransform(place.transform->data()));
  std::vector<::gdal::GCP> points;
  points.reserve(place.control_points.size());
  for (const auto& [column, row, at] : place.control_points)
    points.emplace_back("", "", column, row, at[0], at[1], at[2]);
  if (!points.empty()) {
    dataset.SetGCPs(static_cast<int>(points.size()), ::gdal::GCP::c_ptr(points), &crs);
  } else if (!crs.IsEmpty()) {
    dataset.SetSpatialRef(&crs);
  }
  if (!place.polynomials) return;
  CPLStringList items;
  for (const auto& [name, value] : place.polynomials->terms)
    items.SetNameValue(name.c_str(), value.c_str());
  for (const auto& [name, term] : kPixelTerms)
    items.SetNameValue(name, text("{}", (*place.polynomials).*term).c_str());
  dataset.SetMetadata(items.List(), "RPC");
}

Georeferencing jp2_georeferencing(const ImageFile& file) {
  Sandbox sandbox(file, false);
  const Sandbox::Scope scope(sandbox);
  GDALJP2Metadata found;
  found.ReadAndParse(sandbox.path().c_str());
  sandbox.take_error();
  Georeferencing place{.polynomials = polynomials_in(found.papszRPCMD),
                       .is_point_sampled = found.bPixelIsPoint};
  if (found.m_bHaveGeoTransform) {
    place.transform = as_array(found.m_gt);
  } else {
    place.control_points = control_points_in(found.pasGCPList, found.nGCPCount);
  }
  take_crs(&found.m_oSRS, place);
  return place;
}

}  // namespace convserve::gdal
