#pragma once

#include <functional>

#include "backends/cpu/kernels.h"

namespace convserve::cpu {

// The most entries in a kernel's table for one axis. Tables lie outside the device's memory limit.
constexpr int64_t kMostTableEntries = 1 << 16;

using PieceCompiler = std::function<KernelPointer(const KernelRequest&)>;

// For kernels with a table for each axis. An output too long for those is computed a piece at a
// time, and each piece's kernel lasts only while it runs. A piece keeps the request's input views.
// `entries` has what one output position adds to each axis's table, or is empty for one each.
KernelPointer compile_in_pieces(const KernelRequest& request, PieceCompiler compile_piece,
                                const Shape& entries = {});

}  // namespace convserve::cpu
