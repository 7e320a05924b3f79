#pragma once

#include "engine/request.h"
#include "repository/model_interface.h"

// Triton's classification extension. A model that batches has classes for each sample, and any
// other has one list over its whole output.

namespace convserve {

// Refuses a result that has too many classes, or another number than the output has labels.
void require_classes(const ServedTensor& output, const Shape& result, bool batches);

// The best `count`, each as "score:index" or "score:index:label".
WireTensor classify(const ServedTensor& output, const Tensor& result, int64_t count, bool batches);

}  // namespace convserve
