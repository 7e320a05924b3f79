#include "model_loader/lowerings.h"

#include "model_loader/model_loader.h"

namespace convserve {

const std::map<std::string, Lowerings::Entry, std::less<>>& Lowerings::all() {
  static const Lowerings lowerings = [] {
    Lowerings table;
    add_layer_lowerings(table);
    add_pooling_lowerings(table);
    add_norm_lowerings(table);
    add_arithmetic_lowerings(table);
    add_quantized_lowerings(table);
    add_selection_lowerings(table);
    add_shaping_lowerings(table);
    add_einsum_lowering(table);
    add_fourier_lowerings(table);
    add_fused_lowerings(table);
    add_recurrent_lowerings(table);
    add_sampling_lowerings(table);
    add_sequence_lowerings(table);
    for (const char* name :
         {"If", "Loop", "AffineGrid", "Attention", "BlackmanWindow", "Celu", "CenterCropPad",
          "HammingWindow", "HannWindow", "MeanVarianceNormalization", "RMSNormalization", "Shrink",
          "ThresholdedRelu"}) {
      table[name] = nullptr;
    }
    table.limit({"Attention"},
                "No `qk_matmul_output_mode` of 1 or 2, which ONNX has swapped between releases");
    table.limit({"If"}, "In the tail if the condition depends on a convolution");
    table.limit({"Loop"}, "In the tail. A request's loops may take 100,000 iterations in all");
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
