#pragma once

#include "engine/batch.h"
#include "runtime/run.h"

namespace convserve {

// Makes room for a batch's inputs and outputs, in memory or in pipes, and claims it first.
//
// Several requests' inputs are copied side by side, which `joined_inputs` claims. All else is
// claimed from the requests' tickets.
RunTensors store_tensors(const Batch& batch, const Plan& plan, const SpillFolder& spill_folder,
                         Claim& joined_inputs);

// Refuses what store_tensors() always would, but claims nothing. Returns a lone request's inputs.
std::vector<StoredTensor> check_storage(const Batch& batch, const Plan& plan,
                                        const SpillFolder& spill_folder);

}  // namespace convserve
