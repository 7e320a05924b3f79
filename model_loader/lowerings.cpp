#include "model_loader/lowerings.h"

#include "model_loader/model_loader.h"

namespace convserve {

const std::map<std::string, Lowerings::Entry, std::less<>>& Lowerings::all() {
  static const Lowerings lowerings = [] {
    Lowerings table;
    add_layer_lowerings(table);
    add_norm_lowerings(table);
    add_arithmetic_lowerings(table);
    add_quantized_lowerings(table);
    add_selection_lowerings(table);
    add_shaping_lowerings(table);
    // The importer lowers this one itself, since it holds graphs.
    table["If"] = nullptr;
    table.limit({"If"},
                "In the tail if the condition depends on a convolution; both branches then run");
    return table;
  }();
  return lowerings.entries_;
}

void Lowerings::limit(std::initializer_list<std::string> names, std::string_view limits) {
  for (const std::string& name : names) entries_.at(name).limits = limits;
}

std::vector<SupportedOperator> supported_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [name, entry] : Lowerings::all()) operators.push_back({name, entry.limits});
  return operators;
}

}  // namespace convserve
