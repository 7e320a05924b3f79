find_package(prometheus-cpp CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(server
  grpc/calls.cpp
  grpc/grpc_server.cpp
  grpc/inference_service.cpp
  grpc/large_image_call.cpp
  grpc/large_image_messages.cpp
  grpc/messages.cpp
  grpc/open_streams.cpp
  grpc/tls.cpp
  metrics_endpoint.cpp
)
target_link_libraries(server
  PUBLIC engine grpc_proto
  PRIVATE gRPC::grpc++_reflection OpenSSL::SSL prometheus-cpp::pull
)
