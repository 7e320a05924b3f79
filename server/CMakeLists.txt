find_package(prometheus-cpp CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(server
  grpc/calls.cpp
  grpc/credentials.cpp
  grpc/grpc_server.cpp
  grpc/inference_service.cpp
  grpc/large_image_call.cpp
  grpc/large_image_messages.cpp
  http/connection.cpp
  http/console.cpp
  http/content_coding.cpp
  http/control_handler.cpp
  http/handler.cpp
  http/http_server.cpp
  http/infer_handler.cpp
  http/infer_json.cpp
  http/multipart.cpp
  http/prediction.cpp
  http/prediction_form.cpp
  http/router.cpp
  http/routes.cpp
  http/site_check.cpp
  http/wire.cpp
  metrics_endpoint.cpp
  open_streams.cpp
  protocol/answers.cpp
  protocol/exchange.cpp
  protocol/messages.cpp
  protocol/parameters.cpp
  protocol/shared_memory.cpp
  service.cpp
  tls.cpp
  tokens.cpp
)
target_link_libraries(server
  PUBLIC engine grpc_proto
  PRIVATE gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::glib prometheus-cpp::pull
)
