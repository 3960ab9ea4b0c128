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

TextCells::TextCells(IntView offsets, std::string_view bytes) : offsets_(offsets), bytes_(bytes) {
  bool valid = offsets.size() > 0 && offsets[0] >= 0 &&
               offsets[offsets.size() - 1] <= static_cast<std::int64_t>(bytes.size());
  for (std::size_t i = 1; i < offsets.size(); ++i) valid &= offsets[i - 1] <= offsets[i];
  if (!valid) fail("read", "a text column's offsets must ascend within its bytes");
}

IntegerCells::IntegerCells(std::span<const std::int64_t> all,
                           std::optional<std::span<const bool>> flags)
    : values(all), present(flags.value_or(std::span<const bool>())) {
  if (flags && flags->size() != all.size()) fail("read", "the sizes differ");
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

Id CellRules::id(const TextCells& cells, std::size_t i) const {
  return unless_marked(unmarked_id(trim(cells[i])));
}

Id CellRules::id(const IntegerCells& cells, std::size_t i) const {
  if (!cells.present.empty() && !cells.present[i]) return {missing_key_};
  return unless_marked({cells.values[i]});
}

template <class Real>
Id CellRules::id(std::span<const Real> cells, std::size_t i) const {
  const Real value = cells[i];
  if (std::isnan(value)) return {missing_key_};
  constexpr auto kExact = static_cast<Real>(Key{1} << std::numeric_limits<Real>::digits);
  const bool fits = value == std::floor(value) && std::abs(value) < 0x1p63;
  return unless_marked({fits ? static_cast<Key>(value) : hash_key(text_of(value)),
                        std::isfinite(value) && std::abs(value) >= kExact});
}

std::optional<double> CellRules::number(const TextCells& cells, std::size_t i) const {
  const std::string_view text = trim(cells[i]);
  if (text.empty() || is_marked(cells, i)) return std::nullopt;
  const double value = read_number(text, decimal_);
  if (!std::isnan(value)) return value;
  if (is_missing_number(text)) return std::nullopt;
  return equals_any(text, {"true"}) ? 1 : equals_any(text, {"false"}) ? 0 : NAN;
}

std::optional<double> CellRules::number(const IntegerCells& cells, std::size_t i) const {
  if (id(cells, i).key == missing_key_) return std::nullopt;
  return static_cast<double>(cells.values[i]);
}

template <class Real>
std::optional<double> CellRules::number(std::span<const Real> cells, std::size_t i) const {
  if (std::isnan(cells[i]) || is_marked(cells, i)) return std::nullopt;
  return std::isinf(cells[i]) ? NAN : cells[i];
}

template Id CellRules::id(std::span<const float>, std::size_t) const;
template Id CellRules::id(std::span<const double>, std::size_t) const;
template std::optional<double> CellRules::number(std::span<const float>, std::size_t) const;
template std::optional<double> CellRules::number(std::span<const double>, std::size_t) const;

}  // namespace keyrow::data
