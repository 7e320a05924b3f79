#pragma once

namespace onnx {
class ModelProto;
}

namespace convserve {

// Replaces each call of one of the model's own functions with its body. Functions that call
// themselves, or that would grow without reason, are refused first.
void inline_functions(onnx::ModelProto& model);

}  // namespace convserve
