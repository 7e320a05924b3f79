find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET
  expat fontconfig gmodule-no-export-2.0 libarchive libjpeg libpng libtiff-4 libzstd vips-cpp
)
pkg_check_modules(gdal REQUIRED IMPORTED_TARGET gdal)

# What the program and the GDAL module both hold.
add_library(imaging_common OBJECT decoder.cpp file_cursor.cpp palette.cpp samples.cpp)
target_link_libraries(imaging_common PUBLIC graph)

add_library(convserve_gdal MODULE
  gdal/georeferencing.cpp
  gdal/module.cpp
  gdal/raster_decoder.cpp
  gdal/result_bytes.cpp
  gdal/sandbox.cpp
  gdal/shading.cpp
  gdal/tiff_writer.cpp
  gdal/zarr_array.cpp
)
target_link_libraries(convserve_gdal PRIVATE imaging_common PkgConfig::gdal)
target_link_options(convserve_gdal PRIVATE LINKER:--no-undefined)
set_target_properties(convserve_gdal PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_library(imaging
  bitmap_decoder.cpp
  channels.cpp
  coverage.cpp
  encode.cpp
  file_target.cpp
  formats.cpp
  framing.cpp
  gdal/load_module.cpp
  gzip.cpp
  image_file.cpp
  image_input.cpp
  image_reader.cpp
  image_sized.cpp
  indexed_png.cpp
  jpeg2000_header.cpp
  jpeg_check.cpp
  libvips.cpp
  metadata.cpp
  nifti_decoder.cpp
  nifti_header.cpp
  nifti_writer.cpp
  objects.cpp
  overlay.cpp
  page_layout.cpp
  photograph_decoder.cpp
  picture_levels.cpp
  postprocess.cpp
  preprocess.cpp
  provenance.cpp
  resample.cpp
  reversed_volume.cpp
  scene_objects.cpp
  slide.cpp
  sliding_window.cpp
  tiff_decoder.cpp
  tiff_file.cpp
  tile_decoder.cpp
  zarr_conventions.cpp
  zarr_decoder.cpp
  zarr_documents.cpp
  zarr_image.cpp
  zarr_node.cpp
  zarr_writer.cpp
)
target_link_libraries(imaging PUBLIC io PRIVATE imaging_common PkgConfig::codecs nlohmann_json::nlohmann_json)
add_dependencies(imaging convserve_gdal)
set_source_files_properties(preprocess.cpp resample.cpp sliding_window.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math"
)
