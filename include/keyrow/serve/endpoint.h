// Turns the body of an HTTP request into the body of its reply. It does no I/O, so any server can
// use it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "keyrow/serve/model.h"

namespace keyrow::serve {

inline constexpr std::size_t kMaxRequestRows = 100'000;
inline constexpr std::size_t kMaxRequestValues = 10'000'000;  // Cells, and the items of lists.
inline constexpr int kMaxRequestDepth = 32;                   // Of JSON's arrays and objects.

// A request has too many rows or values.
class RequestTooLarge : public InputError {
 public:
  using InputError::InputError;
};

struct Reply {
  std::string body;
  std::size_t rows = 0;
  std::optional<std::size_t> json_bytes;  // If a binary tensor follows the JSON.
};

// Threads may share one. What is wrong with a request throws InputError.
class Endpoint {
 public:
  // `name` is the model's, in UTF-8. Each request adds its ids to `totals`, which has an entry for
  // each of the model's columns and must outlive this.
  Endpoint(std::shared_ptr<const ModelVersion> model, std::string_view name,
           std::span<IdCounts> totals);

  // From a JSON list of records to {"predictions": [...]}.
  Reply predict(std::string_view body) const;

  // An inference request of the Open Inference Protocol, version 2. Binary tensors follow the
  // first `json_bytes`, which is the header Inference-Header-Content-Length.
  Reply infer(std::string_view body, std::optional<std::size_t> json_bytes) const;

 private:
  std::shared_ptr<const ModelVersion> model_;
  std::span<IdCounts> totals_;
  std::string reply_start_;  // The members that all replies of infer() have.
};

}  // namespace keyrow::serve
