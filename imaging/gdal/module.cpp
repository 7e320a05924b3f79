#include "imaging/gdal/module.h"

#include <dlfcn.h>
#include <gdal_frmts.h>
#include <gdal_priv.h>
#include <ogr_srs_api.h>

#include <filesystem>

#include "imaging/gdal/georeferencing.h"
#include "imaging/gdal/raster_decoder.h"
#include "imaging/gdal/sandbox.h"
#include "imaging/gdal/tiff_writer.h"
#include "imaging/gdal/zarr_array.h"

namespace convserve::gdal {
namespace {

// The environment's settings are for the user's other programs, and some would change the pixels.
// Each decoder empties its own part of the block cache, so that none loses its blocks to another.
constexpr std::string_view kSettings = R"(
[directives]
ignore-env-vars=yes
[configoptions]
GDAL_CACHEMAX=1000000000000
GDAL_DISABLE_READDIR_ON_OPEN=TRUE
GDAL_ERROR_ON_LIBJPEG_WARNING=TRUE
GDAL_PNG_SINGLE_BLOCK=NO
)";

void apply_settings() {
  constexpr const char* kName = "/vsimem/settings";
  std::string settings(kSettings);
  VSIFCloseL(VSIFileFromMemBuffer(kName, reinterpret_cast<GByte*>(settings.data()), settings.size(),
                                  FALSE));
  CPLLoadConfigOptionsFromFile(kName, TRUE);
  VSIUnlink(kName);
}

// PROJ's database lies beside the libraries in a package, and under share/ in the toolchain.
void find_proj_database() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(GDALVersionInfo), &library);
  const std::filesystem::path folder = std::filesystem::path(library.dli_fname).parent_path();
  CPLStringList paths;
  paths.AddString(folder.c_str());
  paths.AddString((folder / "../share/proj").c_str());
  OSRSetPROJSearchPaths(paths.List());
}

class GdalModule : public Module {
 public:
  GdalModule() {
    CPLSetErrorHandler(CPLQuietErrorHandler);
    Sandbox::replace_file_systems();
    apply_settings();
    find_proj_database();
    // None of these lists other files to read its pixels from, as VRT does.
    GDALRegister_GTiff();
    GDALRegister_BMP();
    GDALRegister_PNG();
    GDALRegister_JPEG();
    GDALRegister_Zarr();
    // Zarr's driver brings file systems of its own.
    Sandbox::replace_file_systems();
  }

  std::unique_ptr<Decoder> open(const ImageFile& file, const char* driver,
                                const DecodeOptions& options) const override {
    return open_raster(file, driver, nullptr, options);
  }

  std::unique_ptr<Decoder> open_tiff(const ImageFile& file, const TiffPage& page,
                                     const DecodeOptions& options) const override {
    return open_raster(file, "GTiff", &page, options);
  }

  std::unique_ptr<ChunkedArray> open_zarr(const ImageFile::Opener& open_file) const override {
    return open_zarr_array(open_file);
  }

  void to_longitude_and_latitude(const Georeferencing& place, std::span<double> x,
                                 std::span<double> y) const override {
    gdal::to_longitude_and_latitude(place, x, y);
  }

  Georeferencing read_jp2_georeferencing(const ImageFile& file) const override {
    return jp2_georeferencing(file);
  }

  void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                  const FileWriter& write) const override {
    gdal::write_tiff(format, next_rows, write);
  }
};

}  // namespace
}  // namespace convserve::gdal

extern "C" [[gnu::visibility("default")]] const convserve::gdal::Module* convserve_gdal_module() {
  static const convserve::gdal::GdalModule module;
  return &module;
}
