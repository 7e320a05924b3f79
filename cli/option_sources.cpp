#include "cli/option_sources.h"

#include <algorithm>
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
    const bool is_list = name == "load-model";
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

}  // namespace

void parse_options(CLI::App& app, int argc, char** argv) {
  std::string file = from_environment("config").value_or("");
  std::set<std::string> known;
  for (CLI::App* command : app.get_subcommands({})) {
    const std::vector<CLI::Option*> settings = settings_of(*command);
    for (const CLI::Option* option : settings) known.insert(option->get_single_name());
    if (!settings.empty())
      command->add_option("--config", file, "A TOML file of settings")->type_name("FILE");
  }
  app.parse(argc, argv);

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
