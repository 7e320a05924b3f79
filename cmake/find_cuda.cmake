# Finds what the CUDA back end needs. Sets CONVSERVE_HAS_CUDA, and if so defines CUDA::* and cudnn.
set(CONVSERVE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for if it can be")
set_property(CACHE CONVSERVE_CUDA PROPERTY STRINGS AUTO ON OFF)
if(NOT CONVSERVE_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "CONVSERVE_CUDA is '${CONVSERVE_CUDA}'; it must be AUTO, ON or OFF")
endif()
set(CONVSERVE_HAS_CUDA FALSE)
if(CONVSERVE_CUDA STREQUAL OFF)
  return()
endif()

set(missing)
find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
  list(APPEND missing "the CUDA 13 toolkit (put nvcc on PATH, or set CUDAToolkit_ROOT)")
  # The cache would go on naming an older toolkit after the right one is installed.
  get_directory_property(remembered CACHE_VARIABLES)
  list(FILTER remembered INCLUDE REGEX "^_?(CUDAToolkit|CUDA|cmake_CUDAToolkit)_")
  list(REMOVE_ITEM remembered CUDAToolkit_ROOT)
  foreach(variable ${remembered})
    unset(${variable} CACHE)
  endforeach()
endif()

# NVIDIA's Debian packages use the multiarch folders, which conda's compiler does not tell CMake of.
set(multiarch ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
find_path(CUDNN_INCLUDE_DIR cudnn.h
  HINTS ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS}
  PATH_SUFFIXES include include/${multiarch} ${multiarch}
)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR
  HINTS ENV CUDNN_ROOT ${CUDAToolkit_LIBRARY_DIR}
  PATH_SUFFIXES lib lib64 lib/${multiarch} ${multiarch}
)
if(NOT (CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY))
  list(APPEND missing "cuDNN 9 with its headers (set CUDNN_ROOT)")
endif()
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend/include)
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  list(APPEND missing "cudnn-frontend (scripts/build installs it once it finds nvcc)")
endif()

if(missing)
  list(JOIN missing "\n  " missing)
  find_file(nvidia_driver NAMES nvidiactl dxg PATHS /dev NO_DEFAULT_PATH NO_CACHE)
  if(CONVSERVE_CUDA STREQUAL ON)
    message(FATAL_ERROR "CONVSERVE_CUDA is ON, but the CUDA back end needs:\n  ${missing}")
  elseif(nvidia_driver)
    message(WARNING "This machine has a GPU, but the build will use only the CPU. "
      "Set CONVSERVE_CUDA=OFF if that is meant. The CUDA back end needs:\n  ${missing}")
  else()
    message(STATUS "Building without the CUDA back end, which needs:\n  ${missing}")
  endif()
  return()
endif()

# cuDNN's headers may lie beside the system's libc headers, which would hide the toolchain's own.
set(cudnn_links ${PROJECT_BINARY_DIR}/cudnn/include)
file(REMOVE_RECURSE ${cudnn_links})
file(MAKE_DIRECTORY ${cudnn_links})
file(GLOB cudnn_headers RELATIVE ${CUDNN_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR}/cudnn*.h)
foreach(header ${cudnn_headers})
  file(CREATE_LINK ${CUDNN_INCLUDE_DIR}/${header} ${cudnn_links}/${header} SYMBOLIC)
endforeach()
add_library(cudnn INTERFACE)
target_include_directories(cudnn SYSTEM INTERFACE ${CUDNN_FRONTEND_INCLUDE_DIR} ${cudnn_links})
target_link_libraries(cudnn INTERFACE ${CUDNN_LIBRARY})
set(CONVSERVE_HAS_CUDA TRUE)
