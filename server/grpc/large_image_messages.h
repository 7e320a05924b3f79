#pragma once

#include <filesystem>

#include "engine/transfer.h"
#include "io/spill_folder.h"
#include "large_image.pb.h"

// Between the LargeImage service's messages and the engine's types, in both directions.
namespace convserve {

// Each input that is still to come gets a spool. What is wrong is left in Request::defect.
Request import_start(const v1::Start& message, const SpillFolder& spill_folder);
void export_start(const Request& request, v1::Start& message);

void export_accepted(const Response& response, const std::vector<AxisOrder>& input_orders,
                     v1::Accepted& message);
Response import_accepted(const v1::Accepted& message);

void export_header(size_t index, const OutputHeader& header, v1::OutputHeader& message);
OutputHeader import_header(const v1::OutputHeader& message);

// Refuses anything but an order of that many axes.
AxisOrder import_order(const v1::AxisOrder& message, size_t rank);

}  // namespace convserve
