#include "learn/batch_keys.h"

#include <bit>

#include "base/random.h"
#include "learn/pair_keys.h"

namespace keyrow::learn {

void BatchKeys::collect(const FieldSpec& field, const Batch& batch, NumberScale scale,
                        Scratch& scratch) {
  const auto& [examples, rows] = batch;
  std::vector<Key>& keys = scratch.keys;
  keys.resize(rows.size());
  starts_.clear();
  if (field.kind == FieldSpec::Kind::kBuckets) {
    scratch.numbers.resize(rows.size());
    for (std::size_t r = 0; r < rows.size(); ++r) {
      scratch.numbers[r] = examples.number(field.column, rows[r]);
    }
    scale.find_buckets(scratch.numbers, keys.data());
  } else if (field.kind == FieldSpec::Kind::kPair) {
    for (std::size_t r = 0; r < rows.size(); ++r) {
      keys[r] = key_of_pair(hash_of_cell(examples.cell(field.column, rows[r])),
                            hash_of_cell(examples.cell(field.other_column, rows[r])));
    }
  } else if (examples.has_bags(field.column)) {
    keys.clear();
    starts_.push_back(0);
    for (const std::uint32_t row : rows) {
      for (const Key key : examples.cell(field.column, row)) keys.push_back(key);
      starts_.push_back(static_cast<std::uint32_t>(keys.size()));
    }
  } else {
    const Key* column = examples.keys(field.column);
    for (std::size_t r = 0; r < rows.size(); ++r) keys[r] = column[rows[r]];
  }
  number(keys, scratch.slots);
}

// Linear probing in a sparse table. An empty slot points at distinct_[0], which holds the key that
// is sought, so that only a collision takes a branch, and not a new key.
void BatchKeys::number(std::span<const Key> keys, std::vector<std::uint32_t>& slots) {
  slots.assign(std::bit_ceil(4 * keys.size() + 2), 0);
  const int shift = std::countl_zero(slots.size()) + 1;
  const std::size_t mask = slots.size() - 1;
  distinct_.resize(keys.size() + 1);
  places_.resize(keys.size());
  Key* distinct = distinct_.data();
  std::uint32_t next = 1;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Key key = distinct[0] = distinct[next] = keys[i];
    std::size_t slot = mix64(key) >> shift;
    while (distinct[slots[slot]] != key) slot = (slot + 1) & mask;
    const std::uint32_t is_new = slots[slot] == 0 ? 1 : 0;
    const std::uint32_t found = slots[slot] | (next & -is_new);
    slots[slot] = found;
    places_[i] = found - 1;
    next += is_new;
  }
  repeats_.assign(next - 1, ~0U);
  for (const std::uint32_t place : places_) ++repeats_[place];
}

}  // namespace keyrow::learn
