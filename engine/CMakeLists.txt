find_package(nlohmann_json CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

add_library(engine
  admission.cpp
  batch.cpp
  batching.cpp
  block_survey.cpp
  bound_request.cpp
  classification.cpp
  decoder_memory.cpp
  delivery.cpp
  dispatcher.cpp
  engine.cpp
  execution.cpp
  image_fit.cpp
  input_file.cpp
  listings.cpp
  metrics.cpp
  model_control.cpp
  npy.cpp
  objects_form.cpp
  output_form.cpp
  output_form_send.cpp
  output_sink.cpp
  parse_shape.cpp
  preparation.cpp
  request.cpp
  run_storage.cpp
  tail_run.cpp
  ticket.cpp
  tiles_fit.cpp
  tiles_run.cpp
  turn_policy.cpp
  version.cpp
  volume_fit.cpp
  warm_up.cpp
)
target_link_libraries(engine PUBLIC repository nlohmann_json::nlohmann_json PRIVATE prometheus-cpp::core)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVSERVE_VERSION="${PROJECT_VERSION}"
)
