find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(Iconv REQUIRED)

add_library(server
  config/image_config_file.cpp
  config/model_config.cpp
  config/text_file.cpp
  config/text_proto.cpp
  dispatcher.cpp
  engine.cpp
  grpc/calls.cpp
  grpc/grpc_server.cpp
  grpc/large_image_call.cpp
  grpc/large_image_messages.cpp
  grpc/messages.cpp
  inference.cpp
  job.cpp
  log.cpp
  metrics.cpp
  model.cpp
  model_interface.cpp
  model_source.cpp
  output_form.cpp
  repository.cpp
  request.cpp
  transfer.cpp
  version.cpp
)
target_link_libraries(server
  PUBLIC imaging model_loader proto runtime
  PRIVATE gRPC::grpc++_reflection Iconv::Iconv prometheus-cpp::pull spdlog::spdlog
)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVSERVE_VERSION="${PROJECT_VERSION}"
)
