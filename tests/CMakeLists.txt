find_package(GTest CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)

add_library(test_support OBJECT
  ../cli/npy.cpp
  ../cli/units.cpp
  backends/operator_cases.cpp
  fuzz/file_targets.cpp
  fuzz/request_target.cpp
  support/host_gpu.cpp
  support/models.cpp
)
target_link_libraries(test_support PUBLIC server GTest::gtest hwy::hwy ONNX::onnx ONNX::onnx_proto)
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
set_source_files_properties(fuzz/file_targets.cpp PROPERTIES
  COMPILE_DEFINITIONS SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
)

add_executable(unit_tests
  ../cli/result_file.cpp
  backends/cuda_fusion_test.cpp
  backends/cuda_pinned_test.cpp
  backends/cuda_precision_test.cpp
  backends/cuda_test.cpp
  backends/cuda_tuning_test.cpp
  backends/cudnn_engines_test.cpp
  backends/extreme_values_test.cpp
  backends/long_axes_test.cpp
  backends/operators_test.cpp
  backends/own_layers_test.cpp
  backends/resources_test.cpp
  cli/result_file_test.cpp
  fuzz/damage_test.cpp
  graph/graph_test.cpp
  graph/passes_test.cpp
  graph/text_test.cpp
  model_loader/loader_test.cpp
  runtime/planning_test.cpp
  runtime/storage_test.cpp
  server/config_test.cpp
  server/engine_test.cpp
  sharding/forced_splits.cpp
  sharding/random_models.cpp
  sharding/split_test.cpp
  support/simulated_device.cpp
)
target_link_libraries(unit_tests PRIVATE test_support GTest::gtest_main)
# For result_file_test.cpp, which watches these calls and makes them fail.
target_link_options(unit_tests PRIVATE LINKER:--wrap=fsync,--wrap=close,--wrap=rename)
add_test(NAME unit_tests COMMAND unit_tests)

# The CUDA back end's streams, linked to a simulation in place of CUDA's runtime.
if(TARGET convserve_cuda)
  set(nvidia ${PROJECT_SOURCE_DIR}/backends/cuda/nvidia)
  target_sources(unit_tests PRIVATE
    ${nvidia}/gpu_memory.cpp
    ${nvidia}/health.cpp
    ${nvidia}/nvidia_stream.cpp
    ${nvidia}/peer_copy.cpp
    ${nvidia}/relay.cpp
    ${nvidia}/runtime.cpp
    backends/nvidia/failed_gpu_test.cpp
    backends/nvidia/opening_test.cpp
    backends/nvidia/simulated_cuda.cpp
    backends/nvidia/simulated_gpus.cpp
    backends/nvidia/simulated_library.cpp
    backends/nvidia/stream_test.cpp
  )
  find_package(CUDAToolkit 13 REQUIRED)
  target_include_directories(unit_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

# It links only with the fuzz preset's compiler.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE test_support)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
