// Ranks the items of a trained GraphRank, for its users or for any list of items.
//
// A ranker never changes, and any number of threads may use it at once. A list depends on no other
// query, nor on the number of threads, and the list for a smaller k is the start of a longer one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/data/column.h"
#include "keyrow/retrieval/interactions.h"
#include "keyrow/tensor.h"

namespace keyrow::retrieval {

// Items are numbered from 0, the most popular first. Users are numbered by ascending key.
enum class Side : std::uint8_t { kUser, kItem };

enum class Method : std::uint8_t {
  kModel,
  kPopularity,
  kVectors,  // The inner products of Ranker::vectors().
};

// An index of the items' vectors. For each row of `queries`, it writes a row of the numbers of the
// items with about the largest inner products, and -1 where it has found no more.
using VectorSearch =
    std::function<void(MatrixView<const float> queries, MatrixView<std::int64_t> items)>;

struct RankOptions {
  std::size_t k = 20;  // At least 1. A list is shorter only if there are no more items.
  bool include_seen = false;
  Method method = Method::kModel;
  // Takes the place of a scan of all vectors. It is called on the caller's thread.
  const VectorSearch* search = nullptr;
  float bias_factor = 1;  // The last element of a user's vector, in a search.
};

// One list for each query, with the best item first.
struct Rankings {
  std::vector<std::int64_t> offsets = {0};
  std::vector<std::int32_t> items;
  std::vector<float> scores;
  std::vector<std::uint8_t> known;  // For each query. An unknown one gets the most popular items.
  std::size_t searches = 0;         // The queries that needed a search among all vectors.
};

// Means over the users of a test.
struct RankingQuality {
  double recall = 0;
  double ndcg = 0;
  std::size_t unknown_users = 0;
  std::size_t unreachable_pairs = 0;  // Their item is unknown, or the user has it already.
};

struct ModelArrays;

class Ranker {
 public:
  // Rankers come from GraphRank and serve::Recommender, which make this argument.
  explicit Ranker(std::shared_ptr<const ModelArrays> model) : model_(std::move(model)) {}

  std::size_t count(Side side) const;
  // Each key's number, or -1.
  std::vector<std::int32_t> find(Side side, std::span<const Key> keys) const;
  std::vector<Key> keys(Side side, std::span<const std::int32_t> numbers) const;
  data::TextBuilder texts(Side side, std::span<const std::int32_t> numbers) const;

  // A score is the item's chance of being the user's next, among the model's candidates.
  Rankings recommend(std::span<const Key> users, const RankOptions& options = {}) const;
  // For someone who has these items, the newest last. A repeat counts as strength, and an unknown
  // item is passed over.
  Rankings recommend_for(std::span<const Key> items, const RankOptions& options = {}) const;
  // The other items that are most like each of these. A score is at most 1. An unknown item gets an
  // empty list. Of the options, only `k` and `search` apply.
  Rankings similar(std::span<const Key> items, const RankOptions& options = {}) const;

  // A user's recall is the share of all its test items that are in its list.
  RankingQuality evaluate(const Interactions& test, const RankOptions& options = {}) const;

  // Rows of vector_dim(): a unit vector, and then for an item its bias and for a user 1.
  std::size_t vector_dim() const;
  void vectors(Side side, std::span<const std::int32_t> numbers, MatrixView<float> rows) const;

  // All of the model but the items' vectors. docs/export-format.md describes them.
  const Tensors& tensors() const;

 private:
  std::shared_ptr<const ModelArrays> model_;
};

}  // namespace keyrow::retrieval
