find_package(PkgConfig REQUIRED)
pkg_check_modules(vips REQUIRED IMPORTED_TARGET vips-cpp)

add_library(imaging bands.cpp codec.cpp postprocess.cpp preprocess.cpp resample.cpp)
target_link_libraries(imaging PUBLIC graph PRIVATE PkgConfig::vips)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
