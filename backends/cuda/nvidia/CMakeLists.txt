# The part of the back end that links CUDA's libraries. It is left out where they are missing.
option(CONVSERVE_CUDA "Build the CUDA back end if CUDA 13 and cuDNN 9 are found" ON)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
if(CONVSERVE_CUDA)
  find_package(CUDAToolkit 13 QUIET)
endif()
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT PATH_SUFFIXES lib)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend/include)
endif()
if(NOT (CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY AND CUDNN_FRONTEND_INCLUDE_DIR))
  message(STATUS "Building without the CUDA back end: it needs CUDA 13, cuDNN 9 and cudnn-frontend")
  return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
enable_language(CUDA)

# nvcc stops at C++20, so the kernels must not inherit anything from the other targets.
add_library(cuda_launch OBJECT launch.cu)
set_target_properties(cuda_launch PROPERTIES CUDA_STANDARD 20 POSITION_INDEPENDENT_CODE ON)
target_include_directories(cuda_launch PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(cuda_launch PRIVATE --expt-relaxed-constexpr -lineinfo -Werror=all-warnings)

add_library(convserve_cuda MODULE
  ../../workers.cpp
  ../walks.cpp
  cudnn_conv.cpp
  library.cpp
  nvidia_gpu.cpp
  nvidia_stream.cpp
  peer_copy.cpp
  relay.cpp
  runtime.cpp
)
set_target_properties(convserve_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
)
target_compile_definitions(convserve_cuda PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(convserve_cuda SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_link_libraries(convserve_cuda PRIVATE cuda_launch graph CUDA::cublas CUDA::cudart_static ${CUDNN_LIBRARY})
target_link_options(convserve_cuda PRIVATE LINKER:--no-undefined)
add_dependencies(backends convserve_cuda)
