#include "keyrow/data/profile.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <type_traits>

#include "base/error.h"
#include "base/random.h"
#include "data/text.h"

namespace keyrow::data {
namespace {

constexpr std::size_t kBytesPerExample = 1024;
constexpr std::size_t kMinExamples = 16;  // Kept however long they are.

std::string cell_text(const TextCells& cells, std::size_t i) { return std::string(trim(cells[i])); }
std::string cell_text(const IntegerCells& cells, std::size_t i) { return text_of(cells.values[i]); }
template <class Real>
std::string cell_text(std::span<const Real> cells, std::size_t i) {
  return text_of(cells[i]);
}

// Most ids that are text have a digit and a small letter. No number or mark has both, but for the e
// of an exponent.
bool is_surely_a_word(std::string_view text) {
  bool has_digit = false;
  bool has_letter = false;
  for (const char c : text) {
    has_digit |= is_digit(c);
    has_letter |= static_cast<unsigned char>((c - 'a') | (c == 'e' ? 0x80 : 0)) < 26;
  }
  return has_digit && has_letter;
}

std::string_view take_bytes(std::string_view& bytes, std::size_t size) {
  if (size > bytes.size()) fail("read", "a packed profile is cut short");
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

}  // namespace

template <class Text>
void DistinctSample::add(std::uint64_t hash, std::size_t count, std::size_t block,
                         const Text& text) {
  if (std::countl_zero(hash) < halvings_) return;
  const auto [found, is_new] = entries_.try_emplace(hash);
  Entry& entry = found->second;
  entry.count += count;
  if (!is_new && entry.block <= block) return;
  bytes_ -= entry.text.size();
  entry.text = text();
  entry.block = block;
  bytes_ += entry.text.size();
  while (entries_.size() > kMinExamples &&
         (entries_.size() > capacity_ || bytes_ > capacity_ * kBytesPerExample)) {
    halve();
  }
}

void DistinctSample::halve() {
  ++halvings_;
  std::erase_if(entries_, [&](const auto& entry) {
    const bool is_dropped = std::countl_zero(entry.first) < halvings_;
    bytes_ -= is_dropped ? entry.second.text.size() : 0;
    return is_dropped;
  });
}

void DistinctSample::merge(const DistinctSample& other) {
  while (halvings_ < other.halvings_) halve();
  for (const auto& entry : other.entries_)
    add(entry.first, entry.second.count, entry.second.block, [&] { return entry.second.text; });
}

std::vector<std::pair<std::string, std::size_t>> DistinctSample::examples() const {
  std::vector<std::pair<std::string, std::size_t>> examples;
  examples.reserve(entries_.size());
  for (auto& entry : std::map(entries_.begin(), entries_.end()))
    examples.emplace_back(std::move(entry.second.text), entry.second.count);
  return examples;
}

void NumberRange::append(const NumberRange& next) {
  if (next.count == 0) return;
  ascends = ascends && next.ascends && (count == 0 || next.first >= last);
  counts_up = counts_up && next.counts_up && (count == 0 || next.first == last + 1);
  first = count == 0 ? next.first : first;
  last = next.last;
  min = std::min(min, next.min);
  max = std::max(max, next.max);
  count += next.count;
}

Profile Profile::for_block(std::size_t block) const {
  Profile next(sample.capacity_);
  next.sample.halvings_ = sample.halvings_;
  next.block_ = block;
  return next;
}

template <class Self, class Visit>
void Profile::for_each_count(Self& profile, const Visit& visit) {
  for (auto* count : {&profile.cells, &profile.marks, &profile.words, &profile.fractions,
                      &profile.padded, &profile.rounded, &profile.sample.capacity_}) {
    visit(*count);
  }
  visit(profile.numbers);
  visit(profile.bit_widths);
  visit(profile.sample.halvings_);
}

std::string Profile::packed() const {
  std::string bytes;
  const auto put = [&](const auto& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  for_each_count(*this, put);
  for (const auto& [hash, entry] : sample.entries_) {
    put(std::array<std::uint64_t, 4>{hash, entry.count, entry.block, entry.text.size()});
    bytes += entry.text;
  }
  return bytes;
}

Profile Profile::unpacked(std::string_view bytes) {
  Profile profile(0);
  const auto get = [&](auto& value) {
    std::memcpy(&value, take_bytes(bytes, sizeof value).data(), sizeof value);
  };
  for_each_count(profile, get);
  while (!bytes.empty()) {
    std::array<std::uint64_t, 4> entry = {};
    get(entry);
    const std::string_view text = take_bytes(bytes, entry[3]);
    profile.sample.add(entry[0], entry[1], entry[2], [&] { return std::string(text); });
  }
  return profile;
}

template <class AnyCells>
void Profile::add_cell(const CellRules& rules, const AnyCells& column, std::size_t i) {
  const Id id = rules.id(column, i);
  if (id.key == rules.missing_key()) return;
  ++cells;
  rounded += id.is_rounded ? 1 : 0;
  // Without the constant, key 0 would hash to 0 and be in every sample.
  sample.add(mix64(static_cast<std::uint64_t>(id.key) + 0x9e3779b97f4a7c15), 1, block_,
             [&] { return cell_text(column, i); });
  if constexpr (std::is_same_v<AnyCells, TextCells>) {
    if (is_surely_a_word(column[i])) {
      ++words;
      return;
    }
  }
  const std::optional<double> number = rules.number(column, i);
  if (!number || !std::isfinite(*number)) {
    ++(!number ? marks : std::isnan(*number) ? words : fractions);
    return;
  }
  const double x = *number;
  fractions += x == std::floor(x) ? 0 : 1;
  numbers.append({1, x, x, x, x});
  ++bit_widths[std::bit_width(static_cast<std::uint64_t>(std::min(std::abs(x), 0x1p63)))];
  if constexpr (std::is_same_v<AnyCells, TextCells>) {
    const std::string_view text = trim(column[i]);
    padded += text.size() > 1 && text[0] == '0' && is_digit(text[1]) ? 1 : 0;
  }
}

void Profile::add(const Column& column) {
  std::visit(
      [&](const auto& typed) {
        for (std::size_t i = 0; i < typed.size(); ++i) add_cell(*column.rules, typed, i);
      },
      column.cells);
}

void Profile::merge(const Profile& next) {
  cells += next.cells;
  marks += next.marks;
  words += next.words;
  fractions += next.fractions;
  padded += next.padded;
  rounded += next.rounded;
  numbers.append(next.numbers);
  for (std::size_t i = 0; i < bit_widths.size(); ++i) bit_widths[i] += next.bit_widths[i];
  sample.merge(next.sample);
}

double Profile::median() const {
  int width = 0;
  for (std::size_t below = bit_widths[0]; 2 * below < numbers.count;) below += bit_widths[++width];
  return width == 0 ? 0 : std::ldexp(0.75, width);
}

}  // namespace keyrow::data
