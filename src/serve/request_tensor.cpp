#include "serve/request_tensor.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "math/half.h"

namespace keyrow::serve {
namespace {

template <class Stored>
Stored load_unaligned(const char* bytes) {
  Stored value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class Stored>
Cell plain_element(const char* bytes) {
  return load_unaligned<Stored>(bytes);
}

template <class Half>
Cell half_element(const char* bytes) {
  return Half::template widen<math::Scalar>(std::uint32_t{load_unaligned<std::uint16_t>(bytes)});
}

Cell boolean_element(const char* bytes) { return *bytes != 0; }

struct Datatype {
  std::string_view name;
  unsigned kinds;                // What its JSON data may hold.
  std::size_t bytes;             // Of a binary element, at least.
  Cell (*element)(const char*);  // Null for BYTES, whose elements start with their length.
};

constexpr unsigned kWholeKinds = RequestReader::kWholeNumber;
constexpr unsigned kRealKinds = kWholeKinds | RequestReader::kFraction;
constexpr Datatype kDatatypes[] = {
    {"BYTES", RequestReader::kString | kWholeKinds, 4, nullptr},
    {"FP64", kRealKinds, 8, plain_element<double>},
    {"FP32", kRealKinds, 4, plain_element<float>},
    {"INT64", kWholeKinds, 8, plain_element<std::int64_t>},
    {"INT32", kWholeKinds, 4, plain_element<std::int32_t>},
    {"INT16", kWholeKinds, 2, plain_element<std::int16_t>},
    {"INT8", kWholeKinds, 1, plain_element<std::int8_t>},
    {"UINT64", kWholeKinds, 8, plain_element<std::uint64_t>},
    {"UINT32", kWholeKinds, 4, plain_element<std::uint32_t>},
    {"UINT16", kWholeKinds, 2, plain_element<std::uint16_t>},
    {"UINT8", kWholeKinds, 1, plain_element<std::uint8_t>},
    {"FP16", kRealKinds, 2, half_element<math::Float16>},
    {"BF16", kRealKinds, 2, half_element<math::BFloat16>},
    {"BOOL", RequestReader::kBoolean, 1, boolean_element},
};

bool is_list_cell(const Cell& cell) { return cell.type() == Cell::Type::kList; }

class TensorCells {
 public:
  TensorCells(const RequestTensor& tensor, const Column& column, RequestReader& reader)
      : tensor_(tensor),
        column_(column),
        reader_(reader),
        rows_(tensor.shape[0]),
        width_(tensor.shape[1]) {}

  std::span<const Cell> read() const {
    check_shape();
    const Datatype& type = datatype();
    if (tensor_.data.has_value() == tensor_.binary_data.has_value())
      refuse("must have either data or the parameter binary_data_size");
    if (tensor_.binary_data) return from_flat(binary_elements(type, *tensor_.binary_data));
    if ((tensor_.kinds & ~type.kinds) != 0)
      refuse("has data that is not of its datatype, " + std::string(type.name));
    const std::span data = tensor_.data.value_or(std::span<const Cell>());
    return std::ranges::any_of(data, is_list_cell) ? from_nested(data) : from_flat(data);
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw InputError(column_.name, std::nullopt, problem);
  }

  bool takes_lists() const {
    return column_.kind == ColumnKind::kBag || column_.kind == ColumnKind::kNumbers;
  }

  // A bag of the shape [rows, 1] is a list too. As text, its one item could be split.
  bool has_single_values() const {
    return width_ == 1 && (tensor_.rank == 1 || column_.kind != ColumnKind::kBag);
  }

  void check_shape() const {
    if (tensor_.rank == 0 || tensor_.rank > 2 || (width_ != 1 && !takes_lists())) {
      refuse(takes_lists() ? "must have the shape [rows, items] or [rows]"
                           : "must have the shape [rows] or [rows, 1]");
    }
    if (rows_ > kMaxRequestRows) refuse_rows(column_.name);
    if (width_ > kMaxRequestValues) reader_.count_values(width_);
  }

  const Datatype& datatype() const {
    const Datatype* found = std::ranges::find(kDatatypes, tensor_.datatype, &Datatype::name);
    if (found != std::end(kDatatypes)) return *found;
    std::string names;
    for (const Datatype& type : kDatatypes) (names += names.empty() ? "" : ", ") += type.name;
    refuse("must have one of these as its datatype: " + names);
  }

  std::span<const Cell> binary_elements(const Datatype& type, std::string_view bytes) const {
    const std::size_t count = rows_ * width_;
    const auto refuse_size = [&, size = bytes.size()] {
      refuse("has a binary_data_size of " + std::to_string(size) + ", which does not hold the " +
             std::to_string(count) + " values of its shape as " + std::string(type.name));
    };
    if (bytes.size() < count * type.bytes) refuse_size();
    reader_.count_values(count);
    const std::span cells = reader_.new_cells(count);
    for (Cell& cell : cells) {
      if (bytes.size() < type.bytes) refuse_size();
      const char* start = bytes.data();
      bytes.remove_prefix(type.bytes);
      if (type.element != nullptr) {
        cell = type.element(start);
        continue;
      }
      const std::size_t length = load_unaligned<std::uint32_t>(start);
      if (length > bytes.size()) refuse_size();
      cell = bytes.substr(0, length);
      bytes.remove_prefix(length);
    }
    if (!bytes.empty()) refuse_size();
    return cells;
  }

  std::span<const Cell> from_flat(std::span<const Cell> values) const {
    if (values.size() != rows_ * width_) {
      refuse("has " + std::to_string(values.size()) + " values in its data, and its shape needs " +
             std::to_string(rows_ * width_));
    }
    if (has_single_values()) return values;
    reader_.count_values(rows_);
    const std::span cells = reader_.new_cells(rows_);
    for (std::size_t r = 0; r < rows_; ++r)
      cells[r] = Cell::list(values.subspan(r * width_, width_));
    return cells;
  }

  // With the shape [rows], the lists of a column that takes lists may differ in length.
  std::span<const Cell> from_nested(std::span<const Cell> rows) const {
    const bool is_ragged = tensor_.rank == 1 && takes_lists();
    const auto fits = [&](const Cell& row) {
      return tensor_.rank == 2 && is_list_cell(row) && row.items().size() == width_;
    };
    if (rows.size() != rows_ || !(is_ragged || std::ranges::all_of(rows, fits)))
      refuse("has nested data that is not of its shape");
    if (is_ragged || !has_single_values()) return rows;
    const std::span cells = reader_.new_cells(rows_);
    std::ranges::transform(rows, cells.begin(), [](const Cell& row) { return row.items()[0]; });
    return cells;
  }

  const RequestTensor& tensor_;
  const Column& column_;
  RequestReader& reader_;
  std::size_t rows_;
  std::size_t width_;
};

}  // namespace

std::span<const Cell> cells_of(const RequestTensor& tensor, const Column& column,
                               RequestReader& reader) {
  return TensorCells(tensor, column, reader).read();
}

}  // namespace keyrow::serve
