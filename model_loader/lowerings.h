#pragma once

#include <functional>
#include <map>
#include <string>

#include "model_loader/node_reader.h"

namespace convserve {

// Adds the nodes that compute one ONNX node, and returns its first output.
using Lowering = std::function<ValueId(NodeReader&)>;

// ONNX Runtime's own operators, some of which its quantiser writes.
constexpr std::string_view kMicrosoftDomain = "com.microsoft";

// By operator name, after the domain and a dot unless that is ONNX's own.
class Lowerings {
 public:
  struct Entry {
    // Null if the importer lowers it, since it holds graphs or ONNX defines it as one.
    Lowering lower;
    // For the table of operators in the docs.
    std::string_view limits;
  };

  static const std::map<std::string, Entry, std::less<>>& all();

  Lowering& operator[](const std::string& name) { return entries_[name].lower; }
  void limit(std::initializer_list<std::string> names, std::string_view limits);

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

constexpr std::string_view kInTheTail = "In the tail, unless it reads only shapes and constants";

Window read_window(NodeReader& node);

// Each activation that has such a parameter takes the first that is left.
struct ActivationParameters {
  std::vector<double> alphas;
  std::vector<double> betas;
};
// For an attribute that names one.
Unary activation_named(const std::string& name, ActivationParameters& parameters);

void add_arithmetic_lowerings(Lowerings& table);
void add_einsum_lowering(Lowerings& table);
void add_fourier_lowerings(Lowerings& table);
void add_fused_lowerings(Lowerings& table);
void add_layer_lowerings(Lowerings& table);
void add_norm_lowerings(Lowerings& table);
void add_pooling_lowerings(Lowerings& table);
void add_quantized_lowerings(Lowerings& table);
void add_recurrent_lowerings(Lowerings& table);
void add_sampling_lowerings(Lowerings& table);
void add_selection_lowerings(Lowerings& table);
void add_sequence_lowerings(Lowerings& table);
void add_shaping_lowerings(Lowerings& table);

}  // namespace convserve
