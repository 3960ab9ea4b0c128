// The distinct keys of one field in one batch. Tables and count features then cost by the distinct
// key, and a count gets one exact addition for each batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "learn/examples.h"
#include "learn/layout.h"
#include "learn/number_scale.h"

namespace keyrow::learn {

class BatchKeys {
 public:
  // One thread's working memory.
  struct Scratch {
    std::vector<Key> keys;
    std::vector<float> numbers;  // After collect() for buckets, those of the batch.
    std::vector<std::uint32_t> slots;
  };

  // `scale` is read only for buckets.
  void collect(const FieldSpec& field, const Batch& batch, NumberScale scale, Scratch& scratch);

  // In the order of their first occurrence.
  std::span<const Key> distinct() const { return {distinct_.data() + 1, repeats_.size()}; }
  // For each of them, its occurrences less one.
  std::span<const std::uint32_t> repeats() const { return repeats_; }

  bool has_bags() const { return !starts_.empty(); }
  // For each id of the batch, its place in distinct().
  const std::uint32_t* places() const { return places_.data(); }
  // Those of one row.
  std::span<const std::uint32_t> bag(std::size_t row) const {
    if (!has_bags()) return {places() + row, 1};
    return {places() + starts_[row], places() + starts_[row + 1]};
  }

  // Calls visit(row, place, share) for each id, where the shares of a row add up to 1.
  template <class Visit>
  void for_each(const Visit& visit) const {
    if (!has_bags()) {
      for (std::size_t row = 0; row < places_.size(); ++row) visit(row, places_[row], 1.0F);
      return;
    }
    for (std::size_t row = 0; row + 1 < starts_.size(); ++row) {
      const std::span<const std::uint32_t> ids = bag(row);
      for (const std::uint32_t place : ids) visit(row, place, 1 / static_cast<float>(ids.size()));
    }
  }

 private:
  void number(std::span<const Key> keys, std::vector<std::uint32_t>& slots);

  std::vector<Key> distinct_;  // From 1.
  std::vector<std::uint32_t> repeats_;
  std::vector<std::uint32_t> places_;
  std::vector<std::uint32_t> starts_;
};

}  // namespace keyrow::learn
