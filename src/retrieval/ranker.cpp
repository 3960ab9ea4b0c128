#include "keyrow/retrieval/ranker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "retrieval/lists.h"
#include "retrieval/queries.h"

namespace keyrow::retrieval {
namespace {

constexpr std::size_t kMaxTestEntries = std::size_t{1}
                                        << 22;  // Of the lists that are held at once.

Rankings rank(const ModelArrays& model, std::size_t count, RankOptions options,
              const ReadHistory& read, decltype(recommended_list)& make_list) {
  if (options.k == 0) fail("recommend", "k = 0 must be at least 1");
  options.k = std::min(options.k, model.item_count());
  std::vector<std::vector<Scored>> lists(count);
  Rankings result;
  result.known.resize(count);
  result.searches = run_queries(
      model, count, options, read,
      [&](std::size_t query, const History& history, Candidates& candidates, auto nearest) {
        result.known[query] = history.seen.empty() ? 0 : 1;
        return make_list({model, options, history, candidates, nearest}, lists[query]);
      });
  for (const std::vector<Scored>& list : lists) {
    for (const Scored entry : list) {
      result.items.push_back(static_cast<std::int32_t>(item_of(entry)));
      result.scores.push_back(score_of(entry));
    }
    result.offsets.push_back(std::ssize(result.items));
  }
  return result;
}

void check_numbers(const ModelArrays& model, Side side, std::span<const std::int32_t> numbers) {
  for (const std::int32_t number : numbers) {
    if (number < 0 || std::cmp_greater_equal(number, model.ids(side).keys.size()))
      fail("Ranker", "there is no ", side == Side::kUser ? "user" : "item", " number ", number);
  }
}

// Adds one user's figures to the sums.
void judge(const ModelArrays& model, Key user, std::span<const Interactions::Pair> wanted,
           std::span<const std::int32_t> list, std::span<const double> gains,
           RankingQuality& sums) {
  const auto is_wanted = [&](std::int32_t item) {
    return std::ranges::binary_search(wanted, model.items.keys[item], {},
                                      &Interactions::Pair::item);
  };
  double hits = 0;
  double gain = 0;
  double best_gain = 0;
  for (std::size_t place = 0; place < list.size(); ++place) {
    if (!is_wanted(list[place])) continue;
    hits += 1;
    gain += gains[place];
  }
  for (const double each : gains.first(std::min(wanted.size(), gains.size()))) best_gain += each;
  sums.recall += hits / static_cast<double>(wanted.size());
  sums.ndcg += gain / best_gain;

  const std::int32_t number = model.find(Side::kUser, user);
  if (number < 0) {
    ++sums.unknown_users;
  } else {
    sums.unreachable_pairs +=
        std::ranges::count_if(model.history_items.list(model.history_offsets, number), is_wanted);
  }
  for (const Interactions::Pair& pair : wanted)
    sums.unreachable_pairs += model.find(Side::kItem, pair.item) < 0 ? 1 : 0;
}

}  // namespace

std::size_t Ranker::count(Side side) const { return model_->ids(side).keys.size(); }
std::size_t Ranker::vector_dim() const { return model_->dim + 1; }
const Tensors& Ranker::tensors() const { return model_->tensors; }

std::vector<std::int32_t> Ranker::find(Side side, std::span<const Key> keys) const {
  std::vector<std::int32_t> numbers;
  numbers.reserve(keys.size());
  for (const Key key : keys) numbers.push_back(model_->find(side, key));
  model_->storage->check_unchanged();
  return numbers;
}

std::vector<Key> Ranker::keys(Side side, std::span<const std::int32_t> numbers) const {
  check_numbers(*model_, side, numbers);
  std::vector<Key> keys;
  keys.reserve(numbers.size());
  for (const std::int32_t number : numbers) keys.push_back(model_->ids(side).keys[number]);
  model_->storage->check_unchanged();
  return keys;
}

data::TextBuilder Ranker::texts(Side side, std::span<const std::int32_t> numbers) const {
  check_numbers(*model_, side, numbers);
  const ModelArrays::Ids& ids = model_->ids(side);
  data::TextBuilder texts;
  for (const std::int32_t number : numbers) {
    const std::span<const char> text = ids.texts.list(ids.text_offsets, number);
    texts.bytes.append(text.begin(), text.end());
    texts.end_cell();
  }
  model_->storage->check_unchanged();
  return texts;
}

Rankings Ranker::recommend(std::span<const Key> users, const RankOptions& options) const {
  const auto read = [&](std::size_t query, History& history) {
    history.read_user(*model_, model_->find(Side::kUser, users[query]));
  };
  return rank(*model_, users.size(), options, read, recommended_list);
}

Rankings Ranker::recommend_for(std::span<const Key> items, const RankOptions& options) const {
  History given;
  given.read_keys(*model_, items);
  const auto read = [&](std::size_t /*query*/, History& history) { history = given; };
  return rank(*model_, 1, options, read, recommended_list);
}

Rankings Ranker::similar(std::span<const Key> items, const RankOptions& options) const {
  const auto read = [&](std::size_t query, History& history) {
    history.read_keys(*model_, items.subspan(query, 1));
  };
  return rank(*model_, items.size(), {.k = options.k, .search = options.search, .bias_factor = 0},
              read, similar_list);
}

RankingQuality Ranker::evaluate(const Interactions& test, const RankOptions& options) const {
  if (options.k == 0) fail("evaluate", "k = 0 must be at least 1");
  const std::span<const Key> users = test.users();
  std::size_t longest = count(Side::kItem);
  for (std::size_t user = 0; user < users.size(); ++user)
    longest = std::max(longest, test.pairs(user).size());
  std::vector<double> gains(std::min(options.k, longest));
  for (std::size_t place = 0; place < gains.size(); ++place)
    gains[place] = 1 / std::log2(static_cast<double>(place) + 2);

  RankingQuality quality;
  const std::size_t step = std::max<std::size_t>(kMaxTestEntries / gains.size(), 1);
  for (std::size_t first = 0; first < users.size(); first += step) {
    const std::span<const Key> some = users.subspan(first, std::min(step, users.size() - first));
    const Rankings lists = recommend(some, options);
    for (std::size_t i = 0; i < some.size(); ++i) {
      const std::span list(lists.items.data() + lists.offsets[i],
                           lists.items.data() + lists.offsets[i + 1]);
      judge(*model_, some[i], test.pairs(first + i), list, gains, quality);
    }
  }
  model_->storage->check_unchanged();
  quality.recall /= static_cast<double>(std::max<std::size_t>(users.size(), 1));
  quality.ndcg /= static_cast<double>(std::max<std::size_t>(users.size(), 1));
  return quality;
}

void Ranker::vectors(Side side, std::span<const std::int32_t> numbers,
                     MatrixView<float> rows) const {
  const std::size_t dim = model_->dim;
  check_numbers(*model_, side, numbers);
  check_shape("vectors", "the result", rows, numbers.size(), dim + 1);
  parallel_ranges(numbers.size(), 1024, [&](std::size_t begin, std::size_t end) {
    History history;
    std::vector<float> buffer;
    for (std::size_t i = begin; i < end; ++i) {
      float* row = rows.data + i * rows.stride;
      if (side == Side::kUser) {
        history.read_user(*model_, numbers[i]);
        history.direction(*model_, false, {row, dim});
        row[dim] = 1;
      } else {
        const auto item = static_cast<std::uint32_t>(numbers[i]);
        const float* unit = nullptr;
        model_->storage->read_vectors(*model_, {&item, 1}, &unit, buffer);
        std::copy_n(unit, dim, row);
        row[dim] = model_->stats[item].bias;
      }
    }
  });
  model_->storage->check_unchanged();
}

}  // namespace keyrow::retrieval
