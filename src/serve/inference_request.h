// An inference request of the Open Inference Protocol, version 2, with its binary tensor extension.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "serve/request_reader.h"

namespace keyrow::serve {

struct InferenceRequest {
  std::vector<ColumnCells> columns;  // In the model's order.
  std::size_t rows = 0;
  std::optional<std::string_view> id;
  bool wants_binary = false;
};

// `reader` has the request's JSON, and `binary` is the rest of its body. As in a record, an input
// that is no column is ignored.
InferenceRequest read_inference(const ModelVersion& model, RequestReader& reader,
                                std::string_view binary);

}  // namespace keyrow::serve
