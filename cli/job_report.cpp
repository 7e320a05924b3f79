#include "cli/job_report.h"

#include "cli/table.h"

namespace convserve {
namespace {

std::vector<std::string> row_for(const JobReport& found) {
  const JobReport& score = found["score"];
  std::vector<std::string> row = {
      score.is_number_integer() ? score.dump() : text("{:.6f}", score.get<double>()),
      found["index"].dump(), found["label"].is_null() ? "" : found["label"].get<std::string>()};
  for (const JobReport& edge : found.value("box", JobReport::array())) {
    row.push_back(text("{:.0f}", edge.get<double>()));
  }
  return row;
}

}  // namespace

std::string as_table(const JobReport& found) {
  std::vector<std::vector<std::string>> rows;
  for (const JobReport& item : found) {
    if (item.is_array() && !rows.empty()) rows.emplace_back();
    for (const JobReport& one : item.is_array() ? item : JobReport::array({item})) {
      rows.push_back(row_for(one));
    }
  }
  return format_table(rows, ">><>>>>");
}

}  // namespace convserve
