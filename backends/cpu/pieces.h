#pragma once

#include <functional>

#include "backends/cpu/kernels.h"

namespace convserve::cpu {

// Kernels' tables lie outside the device's memory limit, so they have limits of their own: the
// entries for one axis, and those that all kernels keep between runs.
constexpr int64_t kMostEntriesForAnAxis = 1 << 16;
constexpr int64_t kMostKeptEntries = 1 << 21;

using PieceCompiler = std::function<KernelPointer(const KernelRequest&)>;

// For kernels with a table for each axis. Past either limit, the output is computed a piece at a
// time, and each piece's kernel lasts only while it runs. A piece keeps the request's input views.
// `entries` has what one output position adds to each axis's table, or is empty for one each.
KernelPointer compile_in_pieces(const KernelRequest& request, PieceCompiler compile_piece,
                                const Shape& entries = {});

}  // namespace convserve::cpu
