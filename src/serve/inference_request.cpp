#include "serve/inference_request.h"

#include <charconv>
#include <cstdint>
#include <string>

#include "checkpoint/json.h"
#include "serve/request_tensor.h"

namespace keyrow::serve {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 4096;

class InferenceParser {
 public:
  InferenceParser(const ModelVersion& model, RequestReader& reader, std::string_view binary)
      : model_(model), reader_(reader), binary_(binary), is_given_(model.columns().size()) {
    request_.columns.resize(is_given_.size());
  }

  InferenceRequest parse() {
    expect('{', "body", R"(a JSON object with "inputs")");
    reader_.members([&](std::string_view member) { read_member(member); });
    reader_.expect_end();
    check_inputs();
    request_.wants_binary = output_is_binary_.value_or(all_outputs_are_binary_);
    return std::move(request_);
  }

 private:
  [[noreturn]] static void refuse(std::string_view field, std::string_view problem) {
    throw InputError(field, std::nullopt, problem);
  }

  void expect(char start, std::string_view field, std::string_view what) {
    if (reader_.peek() != start) refuse(field, "must be " + std::string(what));
  }

  // Clients that are generated from the protocol's schema write null for what they leave out.
  void read_member(std::string_view member) {
    if (reader_.take("null")) return;
    if (member == "inputs") {
      expect('[', member, "a list");
      reader_.items([&] { read_input(); });
    } else if (member == "outputs") {
      expect('[', member, "a list");
      reader_.items([&] { read_output(); });
    } else if (member == "id") {
      expect('"', member, "a string");
      request_.id = reader_.kept_string();
      if (request_.id->size() > kMaxRequestIdBytes)
        refuse(member, "is longer than " + std::to_string(kMaxRequestIdBytes) + " bytes");
    } else if (member == "parameters") {
      read_parameters(2, "binary_data_output",
                      [&](std::string_view name) { all_outputs_are_binary_ = read_flag(name); });
    } else {
      reader_.skip(1);
    }
  }

  // Passes all but the one that is `wanted`.
  template <class Read>
  void read_parameters(int depth, std::string_view wanted, const Read& read) {
    expect('{', "parameters", "an object");
    reader_.members([&](std::string_view name) {
      if (name == wanted) return read(name);
      if (name.starts_with("shared_memory") || name == "classification")
        refuse(name, "belongs to an extension that this server does not have");
      reader_.skip(depth);
    });
  }

  bool read_flag(std::string_view field) {
    const bool flag = reader_.take("true");
    if (!flag && !reader_.take("false")) refuse(field, "must be true or false");
    return flag;
  }

  void read_output() {
    expect('{', "outputs", "a list of objects");
    bool is_known = false;
    reader_.members([&](std::string_view member) {
      if (member == "name" && reader_.peek() == '"') {
        const std::string_view name = reader_.kept_string();
        is_known = name == model_.output();
        if (!is_known) refuse(name, "is not in outputs, which has " + std::string(model_.output()));
      } else if (member == "parameters" && !reader_.take("null")) {
        read_parameters(4, "binary_data",
                        [&](std::string_view name) { output_is_binary_ = read_flag(name); });
      } else if (member != "parameters") {
        reader_.skip(3);
      }
    });
    if (!is_known) refuse("outputs", "needs the name " + std::string(model_.output()));
  }

  void read_input() {
    expect('{', "inputs", "a list of objects");
    RequestTensor tensor;
    try {
      reader_.members([&](std::string_view member) { read_tensor_member(member, tensor); });
    } catch (const checkpoint::Malformed& error) {
      refuse_tensor(tensor, error.what());
    }
    if (tensor.name.data() == nullptr) refuse_tensor(tensor, "has no name");
    ++inputs_;
    const std::optional<std::size_t> column = model_.find(tensor.name);
    if (!column) return;
    if (is_given_[*column]) refuse_tensor(tensor, "is given twice");
    const std::span cells = cells_of(tensor, model_.columns()[*column], reader_);
    if (given_ > 0 && cells.size() != request_.rows) {
      refuse_tensor(tensor, "has a shape of " + std::to_string(cells.size()) +
                                " rows, and the inputs before it of " +
                                std::to_string(request_.rows));
    }
    request_.columns[*column] = cells;
    request_.rows = cells.size();
    is_given_[*column] = true;
    ++given_;
  }

  [[noreturn]] void refuse_tensor(const RequestTensor& tensor, std::string_view problem) const {
    if (!tensor.name.empty()) refuse(tensor.name, problem);
    refuse("inputs[" + std::to_string(inputs_) + "]", problem);
  }

  void read_tensor_member(std::string_view member, RequestTensor& tensor) {
    if (reader_.take("null")) return;
    if (member == "name" || member == "datatype") {
      if (reader_.peek() != '"')
        refuse_tensor(tensor, "must have a string as its " + std::string(member));
      (member == "name" ? tensor.name : tensor.datatype) = reader_.kept_string();
    } else if (member == "shape") {
      if (reader_.peek() != '[') refuse_tensor(tensor, "must have a list as its shape");
      tensor.rank = 0;
      tensor.shape = {0, 1};
      reader_.items([&] {
        const std::size_t size = read_size(tensor, member);
        if (tensor.rank < tensor.shape.size()) tensor.shape[tensor.rank] = size;
        ++tensor.rank;
      });
    } else if (member == "data") {
      read_data(tensor);
    } else if (member == "parameters") {
      read_parameters(4, "binary_data_size", [&](std::string_view name) {
        const std::size_t size = read_size(tensor, name);
        if (size > binary_.size()) {
          refuse_tensor(tensor,
                        "has a binary_data_size that goes past the end of the body; "
                        "Inference-Header-Content-Length must be the length of the JSON");
        }
        tensor.binary_data = binary_.substr(0, size);
        binary_.remove_prefix(size);
      });
    } else {
      reader_.skip(3);
    }
  }

  // A size that 64 bits cannot hold becomes the largest that they can.
  std::size_t read_size(const RequestTensor& tensor, std::string_view member) {
    if (const char first = reader_.peek(); first >= '0' && first <= '9') {
      const auto [spelling, is_whole] = reader_.number();
      std::size_t size = SIZE_MAX;
      std::from_chars(spelling.begin(), spelling.end(), size);
      if (is_whole) return size;
    }
    refuse_tensor(tensor, "must have whole numbers of 0 or more in its " + std::string(member));
  }

  void read_data(RequestTensor& tensor) {
    if (reader_.peek() != '[') refuse_tensor(tensor, "must have a list as its data");
    data_.clear();
    reader_.take_kinds();
    reader_.items([&] { data_.push_back(reader_.cell()); });
    tensor.kinds = reader_.take_kinds();
    tensor.data = reader_.kept(data_);
  }

  void check_inputs() const {
    if (inputs_ == 0) refuse("inputs", "must list a tensor for each of the model's columns");
    for (std::size_t c = 0; c < is_given_.size(); ++c)
      if (!is_given_[c]) refuse(model_.columns()[c].name, "is absent from inputs");
    if (!binary_.empty()) {
      refuse("body", "has " + std::to_string(binary_.size()) +
                         " bytes more than the inputs' binary_data_size account for");
    }
  }

  const ModelVersion& model_;
  RequestReader& reader_;
  std::string_view binary_;  // What no input has taken yet.
  InferenceRequest request_;
  std::vector<bool> is_given_;
  std::vector<Cell> data_;
  std::size_t inputs_ = 0;
  std::size_t given_ = 0;
  std::optional<bool> output_is_binary_;
  bool all_outputs_are_binary_ = false;
};

}  // namespace

InferenceRequest read_inference(const ModelVersion& model, RequestReader& reader,
                                std::string_view binary) {
  return InferenceParser(model, reader, binary).parse();
}

}  // namespace keyrow::serve
