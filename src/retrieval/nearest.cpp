#include "retrieval/nearest.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "base/parallel.h"
#include "learn/kernels.h"
#include "retrieval/dot.h"

namespace keyrow::retrieval {
namespace {

constexpr std::size_t kQueriesPerScan = 128;
constexpr std::size_t kItemsPerTile = 64;
constexpr std::size_t kMaxSearchCount = 2048;  // An index gains nothing on a longer list.

// Keeps the best of the entries that it is offered.
class BestItems {
 public:
  explicit BestItems(std::size_t count) : count_(count) {}

  // Returns the score that later items must beat.
  float offer(float score, std::uint32_t item, float bar) {
    entries_.push_back(scored(score, item));
    if (entries_.size() < 2 * count_ + 16) return bar;
    entries_.resize(keep_best(entries_, count_).size());
    return score_of(std::ranges::min(entries_));
  }

  std::vector<Scored> take() {
    entries_.resize(sorted_best(entries_, count_).size());
    return std::move(entries_);
  }

 private:
  std::size_t count_;
  std::vector<Scored> entries_;
};

// A lane of the product is a query, so that a score does not depend on the other queries.
void scan(const ModelArrays& model, MatrixView<const float> queries,
          std::span<const std::size_t> counts, std::span<const std::size_t> chosen,
          std::vector<std::vector<Scored>>& results) {
  const std::size_t dim = model.dim;
  const std::size_t width = chosen.size() == 1 ? 1 : round_up(chosen.size(), learn::kMaxLanes);
  std::vector<float> columns((dim + 1) * width);
  const float* const bias_factors = &columns[dim * width];
  std::vector<float> bars(width, std::numeric_limits<float>::infinity());
  std::vector<BestItems> best;
  for (std::size_t q = 0; q < chosen.size(); ++q) {
    for (std::size_t d = 0; d <= dim; ++d)
      columns[d * width + q] = queries.data[chosen[q] * queries.stride + d];
    best.emplace_back(counts[chosen[q]]);
    bars[q] = -bars[q];
  }
  std::array<std::uint32_t, kItemsPerTile> items;
  std::array<const float*, kItemsPerTile> rows;
  std::vector<float> buffer;
  std::vector<float> products(kItemsPerTile * width);
  for (std::size_t first = 0; first < model.item_count(); first += kItemsPerTile) {
    const std::size_t count = std::min(kItemsPerTile, model.item_count() - first);
    std::iota(items.begin(), items.end(), first);
    model.storage->read_vectors(model, {items.data(), count}, rows.data(), buffer);
    learn::kernels().multiply(
        {rows[0], dim, 1, columns.data(), width, products.data(), width, count, width, dim});
    const std::span<const ItemStats> stats = model.stats.slice(first, first + count);
    for (std::size_t i = 0; i < count; ++i) {
      float* scores = &products[i * width];
      const float bias = stats[i].bias;
      for (std::size_t q = 0; q < width; ++q) scores[q] += bias * bias_factors[q];
      for (std::size_t start = 0; start < chosen.size(); start += learn::kMaxLanes) {
        const std::size_t end = std::min(start + learn::kMaxLanes, width);
        int passed = 0;
        for (std::size_t q = start; q < end; ++q) passed |= scores[q] > bars[q] ? 1 : 0;
        for (std::size_t q = start; passed != 0 && q < end; ++q) {
          if (scores[q] > bars[q]) bars[q] = best[q].offer(scores[q], items[i], bars[q]);
        }
      }
    }
  }
  for (std::size_t q = 0; q < chosen.size(); ++q) results[chosen[q]] = best[q].take();
}

// The distinct items among those that an index has found, by their exact scores.
std::vector<Scored> rescored(const ModelArrays& model, const float* query,
                             std::span<const std::int64_t> found) {
  std::vector<std::uint32_t> items;
  for (const std::int64_t item : found) {
    if (item >= 0 && std::cmp_less(item, model.item_count())) items.push_back(item);
  }
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
  std::vector<const float*> rows(items.size());
  std::vector<float> buffer;
  model.storage->read_vectors(model, items, rows.data(), buffer);
  std::vector<Scored> entries;
  entries.reserve(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    const float bias = query[model.dim] * model.stats[items[i]].bias;
    entries.push_back(scored(dot(query, rows[i], model.dim) + bias, items[i]));
  }
  std::ranges::sort(entries, std::greater());
  return entries;
}

}  // namespace

std::vector<std::vector<Scored>> nearest_items(const ModelArrays& model,
                                               MatrixView<const float> queries,
                                               std::span<const std::size_t> counts,
                                               const VectorSearch* search) {
  std::vector<std::vector<Scored>> results(queries.rows);
  std::vector<std::size_t> unanswered;
  std::vector<std::int64_t> found;
  for (std::size_t q = 0; q < queries.rows; ++q) {
    if (search != nullptr && counts[q] <= kMaxSearchCount) {
      const float* query = queries.data + q * queries.stride;
      found.assign(counts[q], -1);
      (*search)({query, 1, queries.columns}, {found.data(), 1, found.size()});
      results[q] = rescored(model, query, found);
    }
    if (results[q].size() < std::min(counts[q], model.item_count())) unanswered.push_back(q);
  }
  if (unanswered.empty()) return results;
  const int threads = threads_for(unanswered.size(), learn::kMaxLanes);
  const std::size_t size =
      std::min(kQueriesPerScan, round_up(divide_up(unanswered.size(), threads), learn::kMaxLanes));
  parallel_for(divide_up(unanswered.size(), size), threads, [&](std::size_t task, int /*worker*/) {
    const std::span<const std::size_t> rest = std::span(unanswered).subspan(task * size);
    scan(model, queries, counts, rest.first(std::min(size, rest.size())), results);
  });
  return results;
}

}  // namespace keyrow::retrieval
