# One module serves every Python from the toolchain's on, through the stable ABI.
set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.deps/toolchain/bin/python)
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED PATHS ${Python_SITELIB}/nanobind/cmake)

add_library(python
  call.cpp
  session.cpp
)
target_link_libraries(python PUBLIC engine)

nanobind_add_module(convserve_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN convserve
  conversions.cpp
  module.cpp
)
target_link_libraries(convserve_python PRIVATE python)
target_link_options(convserve_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(convserve_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
)

# With build/python on PYTHONPATH, the package can be imported as it is installed.
set(package ${CMAKE_CURRENT_BINARY_DIR}/convserve)
file(GLOB sources CONFIGURE_DEPENDS convserve/*.py* convserve/py.typed convserve/_client)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
