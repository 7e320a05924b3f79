find_package(GTest CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)

add_executable(unit_tests
  backends/cuda_test.cpp
  backends/operator_cases.cpp
  backends/operators_test.cpp
  backends/own_layers_test.cpp
  backends/resources_test.cpp
  graph/graph_test.cpp
  model_loader/loader_test.cpp
  runtime/planning_test.cpp
  runtime/storage_test.cpp
  server/config_test.cpp
  server/engine_test.cpp
  sharding/random_models.cpp
  sharding/split_test.cpp
  support/host_gpu.cpp
  support/models.cpp
  support/simulated_device.cpp
)
target_link_libraries(unit_tests PRIVATE server GTest::gtest_main hwy::hwy ONNX::onnx ONNX::onnx_proto)
# The time goes into the code under test; optimising the tests would only slow the build.
target_compile_options(unit_tests PRIVATE -O0)
set_source_files_properties(support/host_gpu.cpp PROPERTIES COMPILE_OPTIONS -O1)
add_test(NAME unit_tests COMMAND unit_tests)
