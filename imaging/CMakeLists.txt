find_package(PkgConfig REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET libjpeg libtiff-4 vips-cpp)

add_library(imaging
  bands.cpp
  codec.cpp
  jpeg_check.cpp
  planar_tiff.cpp
  postprocess.cpp
  preprocess.cpp
  resample.cpp
)
target_link_libraries(imaging PUBLIC graph PRIVATE PkgConfig::codecs)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
