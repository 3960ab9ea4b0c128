#include "keyrow/serve/endpoint.h"

#include <stdexcept>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/json.h"
#include "serve/inference_request.h"
#include "serve/records_request.h"
#include "serve/reply_text.h"

namespace keyrow::serve {
namespace {

// For the faults of a body's JSON that lie in none of its fields.
template <class Read>
auto read_body(const Read& read) {
  try {
    return read();
  } catch (const checkpoint::Malformed& error) {
    throw InputError("body", std::nullopt, error.what());
  }
}

template <class Cells>
std::vector<float> request_scores(const ModelVersion& model, const Cells& cells, std::size_t rows,
                                  std::span<IdCounts> totals) {
  std::vector<float> scores(rows);
  try {
    model.predict(cells, scores, totals);
  } catch (const std::overflow_error&) {
    throw InputError("body", std::nullopt, "has numbers so large that a score is not finite");
  }
  return scores;
}

}  // namespace

Endpoint::Endpoint(std::shared_ptr<const ModelVersion> model, std::string_view name,
                   std::span<IdCounts> totals)
    : model_(std::move(model)),
      totals_(totals),
      reply_start_(R"({"model_name":)" + json_string(name) + R"(,"model_version":)" +
                   json_string(model_->id())) {
  if (totals.size() != model_->columns().size())
    fail("serve", "there are ", totals.size(), " totals for ", model_->columns().size(),
         " columns");
}

Reply Endpoint::predict(std::string_view body) const {
  RequestReader reader(body);
  const std::vector<Cell> cells = read_body([&] { return read_records(*model_, reader); });
  const std::size_t columns = model_->columns().size();
  const MatrixView<const Cell> records = {cells.data(), cells.size() / columns, columns};
  const std::vector<float> scores = request_scores(*model_, records, records.rows, totals_);

  Reply reply = {R"({"predictions":)", scores.size(), std::nullopt};
  append_scores(scores, reply.body);
  reply.body += '}';
  return reply;
}

Reply Endpoint::infer(std::string_view body, std::optional<std::size_t> json_bytes) const {
  const std::size_t json_end = json_bytes.value_or(body.size());
  if (json_end > body.size())
    throw InputError("Inference-Header-Content-Length", std::nullopt, "is more than the body has");
  RequestReader reader(body.substr(0, json_end));
  const InferenceRequest request =
      read_body([&] { return read_inference(*model_, reader, body.substr(json_end)); });
  const std::vector<float> scores = request_scores(*model_, request.columns, request.rows, totals_);

  Reply reply = {reply_start_, request.rows, std::nullopt};
  std::string& out = reply.body;
  if (request.id) out += R"(,"id":)" + json_string(*request.id);
  out += R"(,"outputs":[{"name":")";
  out += model_->output();
  out += R"(","datatype":"FP32","shape":[)" + std::to_string(request.rows) + "],";
  if (request.wants_binary) {
    const std::size_t bytes = scores.size() * sizeof(float);
    out += R"("parameters":{"binary_data_size":)" + std::to_string(bytes) + "}}]}";
    reply.json_bytes = out.size();
    out += std::string_view(reinterpret_cast<const char*>(scores.data()), bytes);
  } else {
    out += R"("data":)";
    append_scores(scores, out);
    out += "}]}";
  }
  return reply;
}

}  // namespace keyrow::serve
