#pragma once

#include "engine/prepared_input.h"
#include "io/spill_folder.h"
#include "runtime/plan.h"

namespace convserve {

// The seconds that a job would take here, from about two seconds of its own work: decoding the
// start of its files, and running the start of its plan on noise. Encoding is not counted.
double estimate_seconds(const std::shared_ptr<const Plan>& plan,
                        const std::vector<PreparedInput>& inputs, const SpillFolder& spill_folder,
                        int threads);

}  // namespace convserve
