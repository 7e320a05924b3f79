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

void add_layer_lowerings(Lowerings& table);
void add_norm_lowerings(Lowerings& table);
void add_arithmetic_lowerings(Lowerings& table);
void add_quantized_lowerings(Lowerings& table);
void add_selection_lowerings(Lowerings& table);
void add_shaping_lowerings(Lowerings& table);

}  // namespace convserve
