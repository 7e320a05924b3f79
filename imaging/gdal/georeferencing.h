#pragma once

#include "imaging/image_file.h"
#include "imaging/metadata.h"

class GDALDataset;

namespace convserve::gdal {

// These two are called inside the dataset's sandbox.
Georeferencing georeferencing_of(GDALDataset& dataset, bool with_crs);
void set_georeferencing(GDALDataset& dataset, const Georeferencing& place);

Georeferencing jp2_georeferencing(const ImageFile& file);

}  // namespace convserve::gdal
