#include "cli/option_sources.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "base/text.h"
#include "cli/commands.h"
#include "repository/config/text_file.h"

namespace convserve {
namespace {

std::vector<CLI::Option*> settings_of(CLI::App& command) {
  return command.get_options(
      [](const CLI::Option* option) { return option->get_group() == kSettingsGroup; });
}

std::string variable_for(std::string name) {
  for (char& character : name)
    character = character == '-' ? '_' : static_cast<char>(std::toupper(character));
  return "CONVSERVE_" + name;
}

std::optional<std::string> from_environment(const std::string& name) {
  const char* found = std::getenv(variable_for(name).c_str());
  const std::string value = found != nullptr ? found : "";
  // Kubernetes sets CONVSERVE_GRPC_PORT=tcp://... in every pod for a service named convserve-grpc.
  return value.empty() || value.starts_with("tcp://") ? std::nullopt : std::optional(value);
}

std::map<std::string, std::string> from_file(const std::string& file,
                                             const std::set<std::string>& known) {
  std::istringstream stream(read_text_file(file));
  std::map<std::string, std::string> values;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(stream)) {
    std::string name = item.fullname();
    std::ranges::replace(name, '_', '-');
    if (name.ends_with(".++")) {
      throw UsageError(
          text("{}: settings go at the top level, not under [{}]", file, join(item.parents, ".")));
    }
    if (!known.contains(name)) {
      throw UsageError(text("{}: {} is not a setting; they are {}", file,
                            in_quotes(item.fullname()), join({known.begin(), known.end()})));
    }
    const bool is_list = name == "load-model" || name == "http-allow-origin";
    if ((!is_list && item.inputs.size() != 1) ||
        !values.emplace(name, join(item.inputs, ",")).second) {
      throw UsageError(text("{}: {} takes one value", file, name));
    }
  }
  return values;
}

void set_from(CLI::Option& option, const std::string& value, const std::string& source) {
  try {
    option.add_result(value)->run_callback();
  } catch (const CLI::ParseError& error) {
    throw UsageError(text("{}: {}", source, error.what()));
  }
}

// Triton's switches take a value, as in `--strict-readiness false`. CLI11's need `=` for that.
std::vector<std::string> with_switches_joined(std::span<char*> arguments,
                                              const std::set<std::string>& switches) {
  const std::set<std::string> values = {"true", "false", "on", "off", "1", "0"};
  std::vector<std::string> joined;
  for (const std::string argument : arguments) {
    if (!joined.empty() && switches.contains(joined.back()) &&
        values.contains(lower_case(argument))) {
      joined.back() += "=" + argument;
    } else {
      joined.push_back(argument);
    }
  }
  return joined;
}

}  // namespace

CLI::Validator from_one_to(int64_t most) { return CLI::Range(int64_t{1}, most).description(""); }

CLI::Validator port_number() { return CLI::Range(0, 65535).description(""); }

// CLI11 knows the units, but takes only whole numbers of them.
std::string size_in_bytes(const std::string& size) {
  try {
    size_t length = 0;
    const double amount = std::stod(size, &length);
    std::string unit = "1 " + size.substr(length);
    const bool is_known = CLI::AsSizeValue(/*kb_is_1000=*/true)(unit).empty();
    const double bytes = amount * std::stod(unit);
    if (is_known && bytes >= 1 && bytes < 0x1p52) return std::to_string(std::llround(bytes));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  throw CLI::ValidationError("'" + size + "' is not a size such as 512MiB or 2GB");
}

void parse_options(CLI::App& app, int argc, char** argv) {
  std::string file = from_environment("config").value_or("");
  std::set<std::string> known;
  std::set<std::string> switches;
  for (CLI::App* command : app.get_subcommands({})) {
    const std::vector<CLI::Option*> settings = settings_of(*command);
    for (const CLI::Option* option : settings) {
      known.insert(option->get_single_name());
      if (option->get_expected_max() == 0) switches.insert("--" + option->get_single_name());
    }
    if (!settings.empty())
      command->add_option("--config", file, "A TOML file of settings")->type_name("FILE");
  }
  std::vector<std::string> arguments = with_switches_joined({argv + 1, argv + argc}, switches);
  std::ranges::reverse(arguments);
  app.parse(arguments);

  for (CLI::App* command : app.get_subcommands()) {
    const std::vector<CLI::Option*> settings = settings_of(*command);
    const auto values = file.empty() || settings.empty() ? std::map<std::string, std::string>{}
                                                         : from_file(file, known);
    for (CLI::Option* option : settings) {
      const std::string& name = option->get_single_name();
      if (option->count() > 0) continue;
      if (const std::optional<std::string> value = from_environment(name)) {
        set_from(*option, *value, variable_for(name));
      } else if (values.contains(name)) {
        set_from(*option, values.at(name), file);
      }
    }
  }
}

}  // namespace convserve
