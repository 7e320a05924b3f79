find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(server
  batch.cpp
  channel_axis.cpp
  classification.cpp
  config/image_config_file.cpp
  config/model_config.cpp
  config/text_file.cpp
  config/text_proto.cpp
  dispatcher.cpp
  engine.cpp
  grpc/calls.cpp
  grpc/grpc_server.cpp
  grpc/inference_service.cpp
  grpc/large_image_call.cpp
  grpc/large_image_messages.cpp
  grpc/messages.cpp
  grpc/open_streams.cpp
  grpc/tls.cpp
  image_fit.cpp
  inference.cpp
  job.cpp
  job_tensors.cpp
  log.cpp
  metrics.cpp
  model.cpp
  model_control.cpp
  model_interface.cpp
  model_source.cpp
  output_form.cpp
  output_grid.cpp
  postprocess_choice.cpp
  repository.cpp
  request.cpp
  saved_shapes.cpp
  size_rules.cpp
  slow_layers.cpp
  transfer.cpp
  version.cpp
  version_folders.cpp
  warm_up.cpp
)
target_link_libraries(server
  PUBLIC imaging model_loader proto runtime
  PRIVATE gRPC::grpc++_reflection absl::strings nlohmann_json::nlohmann_json OpenSSL::SSL
          PkgConfig::glib prometheus-cpp::pull spdlog::spdlog
)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVSERVE_VERSION="${PROJECT_VERSION}"
)
