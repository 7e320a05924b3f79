#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace convserve {

constexpr std::string_view kSettingsGroup = "Settings";

// An option that can also come from the environment or from a TOML file.
template <class T>
CLI::Option* add_setting(CLI::App& command, const std::string& flag, T& value,
                         const std::string& help) {
  return command.add_option(flag, value, help)
      ->group(std::string(kSettingsGroup))
      ->capture_default_str();
}

CLI::Validator from_one_to(int64_t most);
CLI::Validator port_number();
std::string size_in_bytes(const std::string& size);

template <class T>
void add_size(CLI::App& command, const std::string& flag, T& value, const std::string& help) {
  add_setting(command, flag, value, help)->type_name("SIZE")->transform(size_in_bytes);
}

// On when it is named, unless `false` or `=false` follows.
inline CLI::Option* add_switch(CLI::App& command, const std::string& flag, bool& value,
                               const std::string& help) {
  return command.add_flag(flag, value, help)->group(std::string(kSettingsGroup));
}

// Adds --config to the commands that have settings, and parses. A flag beats a CONVSERVE_*
// variable, which beats the file. One file serves all commands, and each takes the settings that it
// has.
void parse_options(CLI::App& app, int argc, char** argv);

}  // namespace convserve
