#include "keyrow/retrieval/interactions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "retrieval/key_numbers.h"

namespace keyrow::retrieval {
namespace {

using Pair = Interactions::Pair;

void check_rows(const InteractionRows& rows) {
  const std::size_t count = rows.users.size();
  if (rows.items.size() != count || (!rows.weights.empty() && rows.weights.size() != count) ||
      (!rows.times.empty() && rows.times.size() != count)) {
    fail("Interactions", "the columns differ in length");
  }
  if (count > kMaxInteractions)
    fail("Interactions", count, " rows are more than the limit of ", kMaxInteractions);
  for (const float weight : rows.weights) {
    if (!std::isfinite(weight) || weight < 0)
      fail("Interactions", "the weight ", weight, " must be finite and not negative");
  }
  for (const double time : rows.times) {
    if (!std::isfinite(time)) fail("Interactions", "the time ", time, " must be finite");
  }
}

bool comes_before(const Pair& a, const Pair& b) {
  return std::tie(a.item, a.strength) < std::tie(b.item, b.strength);
}

// Joins the rows of each item, which are adjacent. `out` may be where the rows start, or earlier.
Pair* join_repeats(std::span<const Pair> rows, Pair* out) {
  for (std::size_t i = 0; i < rows.size();) {
    Pair pair = rows[i];
    double sum = 0;
    for (; i < rows.size() && rows[i].item == pair.item; ++i) {
      sum += rows[i].strength;
      pair.time = std::max(pair.time, rows[i].time);
    }
    pair.strength = static_cast<float>(std::min<double>(sum, std::numeric_limits<float>::max()));
    *out++ = pair;
  }
  return out;
}

// Of a user's pairs, the places of those to hold out, ascending.
std::vector<std::uint32_t> last_fifth(std::span<const Pair> pairs, std::span<const Pair> known,
                                      std::uint64_t seed) {
  std::vector<std::tuple<double, std::uint64_t, std::uint32_t>> choices;
  for (std::uint32_t i = 0; i < pairs.size(); ++i) {
    const auto& [item, time, strength] = pairs[i];
    if (strength > 0 && !std::ranges::binary_search(known, item, {}, &Pair::item))
      choices.emplace_back(time, derive(seed, item), i);
  }
  if (choices.empty() || choices.size() + known.size() < 2) return {};
  std::vector<std::uint32_t> places(std::max<std::size_t>((choices.size() + 2) / 5, 1));
  std::ranges::nth_element(choices, choices.begin() + std::ssize(places) - 1, std::greater());
  for (std::size_t i = 0; i < places.size(); ++i) places[i] = std::get<2>(choices[i]);
  std::ranges::sort(places);
  return places;
}

}  // namespace

Interactions::Interactions(const InteractionRows& rows) : has_times_(!rows.times.empty()) {
  check_rows(rows);
  auto [users, numbers] = number_keys(rows.users);
  users_ = std::move(users);
  std::vector<std::size_t> starts(users_.size() + 2);
  for (const std::uint32_t user : numbers) ++starts[user + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  pairs_.resize(numbers.size());
  for (std::size_t row = 0; row < numbers.size(); ++row) {
    pairs_[starts[numbers[row] + 1]++] = {
        rows.items[row], has_times_ ? rows.times[row] + 0.0 : std::numeric_limits<double>::lowest(),
        rows.weights.empty() ? 1 : rows.weights[row]};
  }
  const auto rows_of = [&](std::size_t user) {
    return std::span(pairs_).subspan(starts[user], starts[user + 1] - starts[user]);
  };
  parallel_ranges(users_.size(), 1024, [&](std::size_t begin, std::size_t end) {
    for (std::size_t user = begin; user < end; ++user)
      std::ranges::sort(rows_of(user), comes_before);
  });
  for (std::size_t user = 0; user < users_.size(); ++user)
    offsets_.push_back(join_repeats(rows_of(user), &pairs_[offsets_.back()]) - pairs_.data());
  pairs_.resize(offsets_.back());
  pairs_.shrink_to_fit();
}

std::span<const Pair> Interactions::pairs_of(Key user) const {
  const auto found = std::ranges::lower_bound(users_, user);
  if (found == users_.end() || *found != user) return {};
  return pairs(found - users_.begin());
}

std::uint64_t Interactions::checksum() const {
  std::uint64_t sum = 0;
  for (std::size_t user = 0; user < users_.size(); ++user) {
    for (const auto& [item, time, strength] : pairs(user)) {
      const std::uint64_t values =
          derive(std::bit_cast<std::uint64_t>(time), std::bit_cast<std::uint32_t>(strength));
      sum += derive(derive(values, users_[user]), item);
    }
  }
  return sum;
}

void Interactions::end_user(Key user) {
  if (pairs_.size() == offsets_.back()) return;
  users_.push_back(user);
  offsets_.push_back(pairs_.size());
}

Interactions Interactions::merged(const Interactions& other) const {
  Interactions result;
  result.has_times_ = has_times_ || other.has_times_;
  result.pairs_.reserve(size() + other.size());
  std::vector<Key> users;
  std::ranges::set_union(users_, other.users_, std::back_inserter(users));
  std::vector<Pair> both;
  for (const Key user : users) {
    both.clear();
    std::ranges::merge(pairs_of(user), other.pairs_of(user), std::back_inserter(both),
                       comes_before);
    result.pairs_.insert(result.pairs_.end(), both.data(), join_repeats(both, both.data()));
    result.end_user(user);
  }
  if (result.size() > kMaxInteractions)
    fail("Interactions", result.size(), " pairs are more than the limit of ", kMaxInteractions);
  return result;
}

std::pair<Interactions, Interactions> Interactions::split(std::uint64_t seed,
                                                          const Interactions* known,
                                                          std::size_t max_users) const {
  std::vector<std::pair<std::uint64_t, std::size_t>> draws;
  draws.reserve(users_.size());
  for (std::size_t user = 0; user < users_.size(); ++user)
    draws.emplace_back(derive(seed, users_[user]), user);
  if (max_users < draws.size()) std::ranges::sort(draws);
  std::vector<bool> is_held(size());
  for (const auto& [draw, user] : draws) {
    if (max_users == 0) break;
    const auto old = known != nullptr ? known->pairs_of(users_[user]) : std::span<const Pair>();
    const std::vector<std::uint32_t> places = last_fifth(pairs(user), old, draw);
    for (const std::uint32_t place : places) is_held[offsets_[user] + place] = true;
    max_users -= places.empty() ? 0 : 1;
  }

  Interactions kept;
  Interactions held;
  kept.has_times_ = held.has_times_ = has_times_;
  kept.pairs_.reserve(std::count(is_held.begin(), is_held.end(), false));
  for (std::size_t user = 0; user < users_.size(); ++user) {
    for (std::size_t i = offsets_[user]; i < offsets_[user + 1]; ++i)
      (is_held[i] ? held : kept).pairs_.push_back(pairs_[i]);
    kept.end_user(users_[user]);
    held.end_user(users_[user]);
  }
  return {std::move(kept), std::move(held)};
}

}  // namespace keyrow::retrieval
