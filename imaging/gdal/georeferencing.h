#pragma once

#include "imaging/image_file.h"
#include "imaging/metadata.h"

class GDALDataset;

namespace convserve::gdal {

// These two are called inside the dataset's sandbox.
Georeferencing georeferencing_of(GDALDataset& dataset, bool with_crs);
void set_georeferencing(GDALDataset& dataset, const Georeferencing& place);

void to_longitude_and_latitude(const Georeferencing& place, std::span<double> x,
                               std::span<double> y);
Georeferencing jp2_georeferencing(const ImageFile& file);

}  // namespace convserve::gdal
