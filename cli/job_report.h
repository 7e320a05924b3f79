#pragma once

#include "cli/jobs.h"
#include "engine/listings.h"

namespace convserve {

// What one job found, as `infer --json` prints it: `input`, and whichever apply of `classes`,
// `objects`, `outputs`, `mapping` and `error`.
using JobReport = Listing;

// For a person, from a list of classes or of objects.
std::string as_table(const JobReport& found);

}  // namespace convserve
