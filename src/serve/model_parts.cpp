#include "serve/model_parts.h"

#include <algorithm>
#include <cmath>

namespace keyrow::serve {

ModelParts::ModelParts(const Export& source, const checkpoint::Json& description)
    : source_(source), description_(description), tensors_(source.tensors()) {}

Objective ModelParts::objective() const {
  const std::string& name = description_["objective"].text();
  if (name == "binary") return Objective::kBinary;
  if (name == "regression") return Objective::kRegression;
  throw checkpoint::Malformed("its objective is neither binary nor regression");
}

std::size_t ModelParts::count(const char* name, std::size_t minimum) const {
  const auto value = description_[name].number<std::uint64_t>();
  if (value < minimum || value > checkpoint::Json::kMaxValues) {
    throw checkpoint::Malformed(std::string(name) + " cannot be " + std::to_string(value));
  }
  return value;
}

const ExportedTable* ModelParts::table(const checkpoint::Json& name, std::size_t width) const {
  const ExportedTable* found = source_.find(name.text());
  if (found == nullptr || found->dim() != width) {
    throw checkpoint::Malformed("it has no table " + name.dump() + " of dim " +
                                std::to_string(width));
  }
  return found;
}

std::vector<const ExportedTable*> ModelParts::id_tables(std::size_t width) const {
  std::vector<const ExportedTable*> tables;
  for (const checkpoint::Json& name : description_["ids"].items()) {
    tables.push_back(table(name, width));
  }
  return tables;
}

const Tensor& ModelParts::tensor_named(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw checkpoint::Malformed("it has no tensor '" + name + "'");
  return found->second;
}

std::size_t ModelParts::extent(const std::string& name, std::size_t dimension) const {
  const std::vector<std::uint64_t>& shape = tensor_named(name).shape;
  if (shape.size() != 2 || shape[dimension] == 0) {
    throw checkpoint::Malformed("'" + name + "' is empty, or not a matrix");
  }
  return shape[dimension];
}

template <class T>
std::span<const T> ModelParts::tensor(const std::string& name,
                                      const std::vector<std::uint64_t>& shape) const {
  const Tensor& found = tensor_named(name);
  if (found.dtype != dtype_of<T>() || found.shape != shape) {
    const checkpoint::Json wanted = checkpoint::Json::Array(shape.begin(), shape.end());
    throw checkpoint::Malformed("'" + name + "' must be float" + std::to_string(8 * sizeof(T)) +
                                " of shape " + wanted.dump());
  }
  const std::span<const T> values = found.values<T>();
  if (!std::ranges::all_of(values, [](T value) { return std::isfinite(value); })) {
    throw checkpoint::Malformed("'" + name + "' has a value that is not finite");
  }
  return values;
}

template std::span<const float> ModelParts::tensor(const std::string&,
                                                   const std::vector<std::uint64_t>&) const;
template std::span<const double> ModelParts::tensor(const std::string&,
                                                    const std::vector<std::uint64_t>&) const;

}  // namespace keyrow::serve
