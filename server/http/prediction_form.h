#pragma once

#include "engine/request.h"
#include "repository/model_interface.h"

namespace convserve {

// What /predictions answers with, from the model and the query.
struct PredictionForm {
  enum class Kind : uint8_t { Classes, Objects, Picture };

  // Refuses a query with a key that it does not know.
  PredictionForm(const ModelInterface& served, std::string_view query);

  Kind kind = Kind::Picture;
  // It has one output, and no inputs. A picture's encoding may be left for the file to decide.
  Request request;
  std::vector<std::string> labels;
};

}  // namespace convserve
