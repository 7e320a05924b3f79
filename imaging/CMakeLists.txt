find_package(PkgConfig REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET gmodule-no-export-2.0 libjpeg libtiff-4 vips-cpp)

add_library(imaging
  bands.cpp
  decode.cpp
  encode.cpp
  file_cursor.cpp
  file_target.cpp
  framing.cpp
  image_input.cpp
  jpeg_check.cpp
  libtiff.cpp
  libvips.cpp
  metadata.cpp
  no_data.cpp
  picture_levels.cpp
  postprocess.cpp
  preprocess.cpp
  provenance.cpp
  resample.cpp
  slide.cpp
  tiff_file.cpp
  tiff_writer.cpp
)
target_link_libraries(imaging PUBLIC runtime PRIVATE PkgConfig::codecs)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
