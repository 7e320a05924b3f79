add_library(model_loader
  files.cpp
  functions.cpp
  graph_importer.cpp
  lower_arithmetic.cpp
  lower_layers.cpp
  lower_norms.cpp
  lower_quantized.cpp
  lower_selection.cpp
  lower_shaping.cpp
  lowerings.cpp
  model_loader.cpp
  node_reader.cpp
  quantization.cpp
  shape_arithmetic.cpp
  tensors.cpp
  wiring.cpp
)
target_link_libraries(model_loader
  PUBLIC graph
  PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf
)
