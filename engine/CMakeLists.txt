find_package(prometheus-cpp CONFIG REQUIRED)

add_library(engine
  batching.cpp
  bound_request.cpp
  classification.cpp
  dispatcher.cpp
  engine.cpp
  image_fit.cpp
  job.cpp
  job_tensors.cpp
  metrics.cpp
  model_control.cpp
  output_form.cpp
  request.cpp
  slow_layers.cpp
  transfer.cpp
  version.cpp
  warm_up.cpp
)
target_link_libraries(engine PUBLIC repository PRIVATE prometheus-cpp::core)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVSERVE_VERSION="${PROJECT_VERSION}"
)
