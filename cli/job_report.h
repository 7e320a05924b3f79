#pragma once

#include <nlohmann/json.hpp>

#include "cli/jobs.h"

namespace convserve {

// What one job found, as `infer --json` prints it: `input`, and whichever apply of `classes`,
// `objects`, `outputs`, `mapping` and `error`.
using JobReport = nlohmann::ordered_json;

// These two are lists, or for a batch a list for each sample.
JobReport read_classes(const WireTensor& output);
JobReport read_objects(const WireTensor& output);

std::string as_line(const JobReport& json);
// For a person, from either kind of list.
std::string as_table(const JobReport& found);

}  // namespace convserve
