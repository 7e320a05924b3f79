#include "engine/listings.h"

#include <algorithm>

namespace convserve {
namespace {

Listing without_a_lone_batch(Listing samples) {
  return samples.size() == 1 ? std::move(samples[0]) : samples;
}

}  // namespace

bool holds_scores(const Port& output) {
  const Shape shape = output.shape.value_or(Shape{});
  return !shape.empty() &&
         (shape.size() <= 2 ||
          std::all_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size == 1; }));
}

// Each entry is "score:index" or "score:index:label".
Listing read_classes(const WireTensor& output) {
  Listing samples = Listing::array();
  for (int64_t count = 0; const std::string_view entry : output.strings()) {
    if (count++ % output.shape.back() == 0) samples.push_back(Listing::array());
    const size_t first = entry.find(':');
    const size_t second = entry.find(':', first + 1);
    const std::string score(entry.substr(0, first));
    samples.back().push_back(
        {{"index", Listing::parse(entry.substr(first + 1, second - first - 1))},
         {"label",
          second == std::string_view::npos ? Listing() : Listing(entry.substr(second + 1))},
         {"score", Listing::accept(score) ? Listing::parse(score) : Listing(std::stod(score))}});
  }
  return without_a_lone_batch(std::move(samples));
}

Listing read_objects(const WireTensor& output) {
  Listing samples = Listing::array();
  for (const std::string_view document : output.strings()) {
    samples.push_back(Listing::parse(document).at("objects"));
  }
  return without_a_lone_batch(std::move(samples));
}

std::string objects_document(const WireTensor& output) {
  const std::vector<std::string_view> documents = output.strings();
  if (documents.size() == 1) return std::string(documents[0]) + '\n';
  return as_line({{"objects", read_objects(output)}});
}

// A file's name need not be UTF-8.
std::string as_line(const Listing& json) {
  return json.dump(-1, ' ', false, Listing::error_handler_t::replace) + '\n';
}

}  // namespace convserve
