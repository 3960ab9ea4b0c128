// Which users have which items, and the texts that their ids were written as.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/data/column.h"

namespace keyrow::retrieval {

inline constexpr std::size_t kMaxInteractions = (std::size_t{1} << 31) - 1;

// The rows of a log, in any order.
struct InteractionRows {
  std::span<const Key> users;
  std::span<const Key> items;
  std::span<const float> weights = {};  // Finite and not negative; or empty, for weights of 1.
  std::span<const double> times = {};   // Finite, in any unit; or empty.
};

// The distinct pairs of some rows. A pair's strength is the sum of its rows' weights, and its time
// is their latest. Nothing depends on the order of the rows.
class Interactions {
 public:
  struct Pair {
    Key item;
    double time;  // The lowest double if it has none.
    float strength;
  };

  Interactions() = default;
  explicit Interactions(const InteractionRows& rows);

  std::size_t size() const { return pairs_.size(); }
  bool has_times() const { return has_times_; }
  std::span<const Key> users() const { return users_; }  // Ascending.
  // Those of users()[user], by ascending item.
  std::span<const Pair> pairs(std::size_t user) const {
    return {pairs_.data() + offsets_[user], pairs_.data() + offsets_[user + 1]};
  }
  std::span<const Pair> pairs_of(Key user) const;  // Empty for an unknown one.
  std::uint64_t checksum() const;

  // As if the rows of both had been given together.
  Interactions merged(const Interactions& other) const;

  // The pairs to keep, and those to hold out: each user's last fifth by time, or else a random
  // fifth. It is rounded to the nearest, but a user with two pairs or more has one on each side. A
  // pair of strength 0, or one that `known` has, is kept. Of more than `max_users` such users, a
  // random sample of that size is split.
  std::pair<Interactions, Interactions> split(
      std::uint64_t seed, const Interactions* known = nullptr,
      std::size_t max_users = std::numeric_limits<std::size_t>::max()) const;

 private:
  void end_user(Key user);

  std::vector<Key> users_;
  std::vector<std::size_t> offsets_ = {0};
  std::vector<Pair> pairs_;
  bool has_times_ = false;
};

// How each id was first written, without the white space around it.
class IdTexts {
 public:
  void add(Key key, std::string_view text);
  void add(std::span<const Key> keys, const data::TextCells& texts);
  void add(const IdTexts& others);

  // An id without a text is written as its key.
  data::TextBuilder texts_of(std::span<const Key> keys) const;

 private:
  struct Hash {
    std::size_t operator()(Key key) const noexcept;
  };

  std::unordered_map<Key, std::size_t, Hash> places_;
  data::TextBuilder texts_;
};

struct PairTexts {
  IdTexts users;
  IdTexts items;
};

}  // namespace keyrow::retrieval
