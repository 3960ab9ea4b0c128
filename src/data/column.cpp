#include "keyrow/data/column.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/xxh64.h"
#include "data/keys.h"
#include "data/numbers.h"
#include "data/text.h"
#include "keyrow/text.h"

namespace keyrow::data {
namespace {

bool ascends_within(IntView offsets, std::size_t size) {
  return offsets.size() > 0 && offsets.visit([&](const auto* data) {
    bool valid = data[0] >= 0 && data[offsets.size() - 1] <= static_cast<std::int64_t>(size);
    for (std::size_t i = 1; i < offsets.size(); ++i) valid &= data[i - 1] <= data[i];
    return valid;
  });
}

}  // namespace

TextCells::TextCells(IntView offsets, std::string_view bytes) : offsets_(offsets), bytes_(bytes) {
  if (!ascends_within(offsets, bytes.size()))
    fail("read", "a text column's offsets must ascend within its bytes");
}

IntegerCells::IntegerCells(std::span<const std::int64_t> all,
                           std::optional<std::span<const bool>> flags)
    : values(all), present(flags.value_or(std::span<const bool>())) {
  if (flags && flags->size() != all.size()) fail("read", "the sizes differ");
}

std::size_t checked_size(const TypedCells& cells) {
  const std::size_t values = Column{cells.values, nullptr}.size();
  if (!cells.lists) return values;
  if (!ascends_within(*cells.lists, values))
    fail("read", "the offsets of lists must ascend within their values");
  return cells.lists->size() - 1;
}

CellRules::CellRules(std::span<const std::string> missing, Decimal decimal, bool reads_exponents)
    : decimal_(decimal), reads_exponents_(reads_exponents), missing_key_(hash_key("")) {
  for (const std::string& mark : missing) marks_.push_back(unmarked_id(trim(mark)).key);
  std::ranges::sort(marks_);
}

Id CellRules::unmarked_id(std::string_view text) const {
  const bool may_have_commas = decimal_ == Decimal::kComma || decimal_ == Decimal::kUnknown;
  if (may_have_commas && text.find(',') != std::string_view::npos) {
    std::string pointed(text);  // 5,0 is how such a file writes 5.0.
    pointed[text.find(',')] = '.';
    const std::optional<Key> plain = plain_integer(pointed);
    if (plain && decimal_ == Decimal::kComma) return {*plain};
    if (const std::optional<Id> integer = read_integer(pointed);
        integer && !plain && reads_exponents_) {
      return *integer;
    }
  }
  if (reads_exponents_) return read_id(text);
  return {plain_integer(text).value_or(static_cast<Key>(xxh64(text)))};
}

Id CellRules::unless_marked(Id id) const {
  return !marks_.empty() && std::ranges::binary_search(marks_, id.key) ? Id{missing_key_} : id;
}

[[gnu::flatten]] Id CellRules::text_id(std::string_view text) const {
  if (text.empty()) return {missing_key_};
  return unless_marked(unmarked_id(trim(text)));
}

template <class Real>
Id CellRules::real_id(Real value) const {
  if (std::isnan(value)) return {missing_key_};
  constexpr auto kExact = static_cast<Real>(Key{1} << std::numeric_limits<Real>::digits);
  const bool fits = value == std::floor(value) && std::abs(value) < 0x1p63;
  return unless_marked({fits ? static_cast<Key>(value) : hash_key(text_of(value)),
                        std::isfinite(value) && std::abs(value) >= kExact});
}

Id CellRules::id(const TextCells& cells, std::size_t i) const { return text_id(cells[i]); }

Id CellRules::id(const IntegerCells& cells, std::size_t i) const {
  if (!cells.present.empty() && !cells.present[i]) return {missing_key_};
  return unless_marked({cells.values[i]});
}

template <class Real>
Id CellRules::id(std::span<const Real> cells, std::size_t i) const {
  return real_id(cells[i]);
}

std::optional<double> CellRules::text_number(std::string_view text) const {
  text = trim(text);
  if (text.empty() || (!marks_.empty() && text_id(text).key == missing_key_)) return std::nullopt;
  const double value = read_number(text, decimal_);
  if (!std::isnan(value)) return value;
  if (is_missing_number(text)) return std::nullopt;
  return equals_any(text, {"true"}) ? 1 : equals_any(text, {"false"}) ? 0 : NAN;
}

template <class Real>
std::optional<double> CellRules::real_number(Real value) const {
  if (std::isnan(value) || (!marks_.empty() && real_id(value).key == missing_key_))
    return std::nullopt;
  return std::isinf(value) ? NAN : value;
}

std::optional<double> CellRules::number(const TextCells& cells, std::size_t i) const {
  return text_number(cells[i]);
}

std::optional<double> CellRules::number(const IntegerCells& cells, std::size_t i) const {
  if (id(cells, i).key == missing_key_) return std::nullopt;
  return static_cast<double>(cells.values[i]);
}

template <class Real>
std::optional<double> CellRules::number(std::span<const Real> cells, std::size_t i) const {
  return real_number(cells[i]);
}

Id CellRules::other_id(const Cell& cell) const {
  switch (cell.type()) {
    case Cell::Type::kMissing:
      return {missing_key_};
    case Cell::Type::kInteger:
      return unless_marked({cell.integer()});
    case Cell::Type::kUnsigned:
      return text_id(text_of(static_cast<std::uint64_t>(cell.integer())));
    case Cell::Type::kFloat:
      return real_id(static_cast<float>(cell.real()));
    case Cell::Type::kDouble:
      return real_id(cell.real());
    default:
      fail("read", "a list is not one id");
  }
}

std::optional<double> CellRules::other_number(const Cell& cell) const {
  switch (cell.type()) {
    case Cell::Type::kMissing:
      return std::nullopt;
    case Cell::Type::kInteger:
      if (id(cell).key == missing_key_) return std::nullopt;
      return static_cast<double>(cell.integer());
    case Cell::Type::kUnsigned:
      return text_number(text_of(static_cast<std::uint64_t>(cell.integer())));
    case Cell::Type::kFloat:
      return real_number(static_cast<float>(cell.real()));
    case Cell::Type::kDouble:
      return real_number(cell.real());
    default:
      return NAN;
  }
}

template Id CellRules::id(std::span<const float>, std::size_t) const;
template Id CellRules::id(std::span<const double>, std::size_t) const;
template std::optional<double> CellRules::number(std::span<const float>, std::size_t) const;
template std::optional<double> CellRules::number(std::span<const double>, std::size_t) const;

}  // namespace keyrow::data
