#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/dispatcher.h"

namespace convserve {

class Job;

// Dynamic batching: which of the work that waits behind `first` runs with it, and when.
Dispatcher::Company form_batch(const std::shared_ptr<Job>& first,
                               std::span<const std::shared_ptr<Dispatcher::Work>> behind,
                               const std::vector<Device*>& devices);

}  // namespace convserve
