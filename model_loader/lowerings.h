#pragma once

#include <functional>
#include <map>
#include <string>

#include "model_loader/node_reader.h"

namespace convserve {

// Adds the nodes that compute one ONNX node, and returns its first output.
using Lowering = std::function<ValueId(NodeReader&)>;
// By ONNX operator name.
using Lowerings = std::map<std::string, Lowering, std::less<>>;

void add_layer_lowerings(Lowerings& table);
void add_norm_lowerings(Lowerings& table);
void add_arithmetic_lowerings(Lowerings& table);
void add_quantized_lowerings(Lowerings& table);
void add_shaping_lowerings(Lowerings& table);

}  // namespace convserve
