#pragma once

#include "imaging/zarr_image.h"
#include "imaging/zarr_node.h"

// What xarray, GDAL and Zarr's own conventions say of an array of the Earth.

namespace convserve {

// `axes` has a letter for each of the array's.
Georeferencing place_of(const ZarrNode& array, const ZarrNode& group, const std::string& axes);
ZarrValues values_of(const ZarrNode& array, bool is_on_map);

}  // namespace convserve
