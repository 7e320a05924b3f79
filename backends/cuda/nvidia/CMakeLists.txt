# The part of the back end that links CUDA's libraries.
include(${PROJECT_SOURCE_DIR}/cmake/find_cuda.cmake)
if(NOT CONVSERVE_HAS_CUDA)
  # Or the program would load one that an earlier build left.
  file(REMOVE ${PROJECT_BINARY_DIR}/lib/libconvserve_cuda.so)
  return()
endif()

set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
enable_language(CUDA)

# nvcc stops at C++20, so the kernels must not inherit anything from the other targets.
add_library(cuda_launch OBJECT launch.cu)
set_target_properties(cuda_launch PROPERTIES CUDA_STANDARD 20)
target_include_directories(cuda_launch PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(cuda_launch PRIVATE --expt-relaxed-constexpr -lineinfo -Werror=all-warnings)

add_library(convserve_cuda MODULE
  ../card.cpp
  ../pinned_pool.cpp
  ../walks.cpp
  cudnn_conv.cpp
  gpu_memory.cpp
  health.cpp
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
target_link_libraries(convserve_cuda PRIVATE cuda_launch graph CUDA::cublas CUDA::cudart_static cudnn)
target_link_options(convserve_cuda PRIVATE LINKER:--no-undefined)
add_dependencies(backends convserve_cuda)
