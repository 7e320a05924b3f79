#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.h"

namespace convserve {

// Those that no other command has.
void add_serve_options(CLI::App& command, ServeOptions& serve, EngineOptions& engine);

}  // namespace convserve
