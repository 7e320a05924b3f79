find_package(PkgConfig REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET libjpeg libtiff-4 vips-cpp)

add_library(imaging
  bands.cpp
  decode.cpp
  encode.cpp
  file_cursor.cpp
  framing.cpp
  image_input.cpp
  jpeg_check.cpp
  libvips.cpp
  postprocess.cpp
  preprocess.cpp
  resample.cpp
  tiff_file.cpp
)
target_link_libraries(imaging PUBLIC runtime PRIVATE PkgConfig::codecs)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
