// A model's metadata, tables and tensors, each checked as it is taken. docs/export-format.md
// describes them. Whatever does not fit throws checkpoint::Malformed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/json.h"
#include "keyrow/countnet.h"
#include "keyrow/serve/export.h"

namespace keyrow::serve {

class ModelParts {
 public:
  // `description` is the metadata's member "model". Both must outlive this.
  ModelParts(const Export& source, const checkpoint::Json& description);

  const checkpoint::Json& description() const { return description_; }
  const std::string& kind() const { return description_["kind"].text(); }
  Objective objective() const;
  std::size_t numbers() const { return count("numbers", 0); }
  std::size_t id_columns() const { return description_["ids"].items().size(); }
  std::size_t dim() const { return count("dim", 1); }

  // A whole number of the description, which is small enough for products of three not to overflow.
  std::size_t count(const char* name, std::size_t minimum) const;

  const ExportedTable* table(const checkpoint::Json& name, std::size_t width) const;
  std::vector<const ExportedTable*> id_tables(std::size_t width) const;

  bool has_tensor(const std::string& name) const { return tensors_.contains(name); }
  // The size of one dimension of a matrix. It is at least 1.
  std::size_t extent(const std::string& name, std::size_t dimension) const;
  // The finite values of a tensor of float or double. They live as long as this object.
  template <class T>
  std::span<const T> tensor(const std::string& name, const std::vector<std::uint64_t>& shape) const;

 private:
  const Tensor& tensor_named(const std::string& name) const;

  const Export& source_;
  const checkpoint::Json& description_;
  Tensors tensors_;
};

}  // namespace keyrow::serve
