#pragma once

#include <nlohmann/json.hpp>

#include "engine/request.h"
#include "graph/graph.h"

// Classes and objects as JSON, for the command line and for HTTP.

namespace convserve {

using Listing = nlohmann::ordered_json;

constexpr int64_t kDefaultTopK = 5;

// Whether it is a classifier's, by its shape.
bool holds_scores(const Port& output);

// These two are lists, or for a batch a list for each sample.
Listing read_classes(const WireTensor& output);
Listing read_objects(const WireTensor& output);
// As a file holds them. One image's are passed on unparsed, since a scene may have millions.
std::string objects_document(const WireTensor& output);

std::string as_line(const Listing& json);

}  // namespace convserve
