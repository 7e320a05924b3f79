find_package(PkgConfig REQUIRED)
find_package(spdlog CONFIG REQUIRED)
pkg_check_modules(glib REQUIRED IMPORTED_TARGET GLOBAL glib-2.0)

add_library(base
  core_groups.cpp
  error.cpp
  host.cpp
  log.cpp
  modules.cpp
  text.cpp
  workers.cpp
)
target_include_directories(base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(base PRIVATE PkgConfig::glib spdlog::spdlog ${CMAKE_DL_LIBS})
