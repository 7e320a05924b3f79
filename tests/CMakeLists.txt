find_package(GTest CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

add_library(test_support
  support/forced_splits.cpp
  support/host_gpu.cpp
  support/models.cpp
  support/operator_cases.cpp
  support/quantized_models.cpp
  support/random_models.cpp
  support/simulated_device.cpp
)
target_link_libraries(test_support
  PUBLIC model_loader runtime GTest::gtest hwy::hwy ONNX::onnx ONNX::onnx_proto
)
if(CMAKE_CXX_FLAGS MATCHES fuzzer)
  # Tracing comparisons gets inputs past parsers' checks. In the planner's loops it only takes time.
  foreach(target graph sharding)
    target_compile_options(${target} PRIVATE -O2 -fno-sanitize-coverage=trace-cmp)
  endforeach()
else()
  # The time goes into the code under test; optimising the tests would only slow the build.
  target_compile_options(test_support PUBLIC -O0)
endif()
set_source_files_properties(support/host_gpu.cpp PROPERTIES COMPILE_OPTIONS -O1)

# The CUDA back end's streams, linked to a simulation in place of CUDA's runtime.
if(TARGET convserve_cuda)
  set(nvidia ${PROJECT_SOURCE_DIR}/backends/cuda/nvidia)
  target_sources(test_support PRIVATE
    ${nvidia}/gpu_memory.cpp
    ${nvidia}/health.cpp
    ${nvidia}/nvidia_stream.cpp
    ${nvidia}/peer_copy.cpp
    ${nvidia}/relay.cpp
    ${nvidia}/runtime.cpp
    support/nvidia/simulated_cuda.cpp
    support/nvidia/simulated_gpus.cpp
    support/nvidia/simulated_library.cpp
  )
  find_package(CUDAToolkit 13 REQUIRED)
  target_include_directories(test_support SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endif()

add_library(fuzz_targets fuzz/file_targets.cpp fuzz/request_target.cpp)
target_link_libraries(fuzz_targets PUBLIC cli test_support)
target_compile_definitions(fuzz_targets PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

# It links only with the fuzz preset's compiler.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

add_executable(unit_tests)
target_link_libraries(unit_tests PRIVATE GTest::gtest_main)
add_test(NAME unit_tests COMMAND unit_tests)

# Adds FOLDER/*_test.cpp to unit_tests, and makes FOLDER_tests, a program that has them alone.
function(add_folder_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT TARGET convserve_cuda)
    list(FILTER sources EXCLUDE REGEX "/${folder}/nvidia/")
  endif()
  add_library(${folder}_test_objects OBJECT ${sources})
  target_link_libraries(${folder}_test_objects PUBLIC test_support ${ARGN})
  target_precompile_headers(${folder}_test_objects REUSE_FROM test_support)
  add_executable(${folder}_tests)
  target_link_libraries(${folder}_tests PRIVATE ${folder}_test_objects GTest::gtest_main)
  target_link_libraries(unit_tests PRIVATE ${folder}_test_objects)
endfunction()

foreach(folder backends base graph io model_loader runtime sharding)
  add_folder_tests(${folder})
endforeach()
add_folder_tests(repository repository)
add_folder_tests(engine engine prometheus-cpp::core)
add_folder_tests(server server OpenSSL::Crypto)
add_folder_tests(cli cli)
add_folder_tests(fuzz fuzz_targets)
# For result_file_test.cpp, which watches these calls and makes them fail.
target_link_options(cli_test_objects INTERFACE LINKER:--wrap=fsync,--wrap=close,--wrap=rename)
