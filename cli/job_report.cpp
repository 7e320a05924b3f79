#include "cli/job_report.h"

#include "cli/table.h"

namespace convserve {
namespace {

JobReport without_a_lone_batch(JobReport samples) {
  return samples.size() == 1 ? std::move(samples[0]) : samples;
}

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

// Each entry is "score:index" or "score:index:label".
JobReport read_classes(const WireTensor& output) {
  JobReport samples = JobReport::array();
  for (int64_t count = 0; const std::string_view entry : output.strings()) {
    if (count++ % output.shape.back() == 0) samples.push_back(JobReport::array());
    const size_t first = entry.find(':');
    const size_t second = entry.find(':', first + 1);
    const std::string score(entry.substr(0, first));
    samples.back().push_back(
        {{"index", JobReport::parse(entry.substr(first + 1, second - first - 1))},
         {"label",
          second == std::string_view::npos ? JobReport() : JobReport(entry.substr(second + 1))},
         {"score",
          JobReport::accept(score) ? JobReport::parse(score) : JobReport(std::stod(score))}});
  }
  return without_a_lone_batch(std::move(samples));
}

JobReport read_objects(const WireTensor& output) {
  JobReport samples = JobReport::array();
  for (const std::string_view document : output.strings()) {
    samples.push_back(JobReport::parse(document).at("objects"));
  }
  return without_a_lone_batch(std::move(samples));
}

// A file's name need not be UTF-8.
std::string as_line(const JobReport& json) {
  return json.dump(-1, ' ', false, JobReport::error_handler_t::replace) + '\n';
}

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
