# The configs are apart from the services, so that what reads a model links no transport.
add_library(config_proto image_config.proto model_config.proto)
target_link_libraries(config_proto PUBLIC protobuf::libprotobuf)
target_include_directories(config_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

add_library(grpc_proto inference.proto large_image.proto)
target_link_libraries(grpc_proto PUBLIC config_proto gRPC::grpc++)

foreach(target config_proto grpc_proto)
  target_compile_options(${target} PRIVATE -w)
  protobuf_generate(TARGET ${target})
endforeach()
protobuf_generate(
  TARGET grpc_proto
  PROTOS inference.proto large_image.proto
  LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
)
