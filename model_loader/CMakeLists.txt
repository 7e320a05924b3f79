add_library(model_loader
  files.cpp
  graph_importer.cpp
  lower_arithmetic.cpp
  lower_layers.cpp
  lower_shaping.cpp
  model_loader.cpp
  node_reader.cpp
  tensors.cpp
)
target_link_libraries(model_loader
  PUBLIC graph
  PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf
)
