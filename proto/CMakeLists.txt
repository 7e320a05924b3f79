add_library(proto image_config.proto inference.proto large_image.proto model_config.proto)
target_link_libraries(proto PUBLIC protobuf::libprotobuf gRPC::grpc++)
target_include_directories(proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(proto PRIVATE -w)

protobuf_generate(TARGET proto)
protobuf_generate(
  TARGET proto
  PROTOS inference.proto large_image.proto
  LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
)
