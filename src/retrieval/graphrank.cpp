#include "keyrow/retrieval/graphrank.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "retrieval/candidates.h"
#include "retrieval/key_numbers.h"
#include "retrieval/subspace.h"
#include "retrieval/tuning.h"

namespace keyrow::retrieval {
namespace {

constexpr std::size_t kTuningUsers = 8192;
constexpr std::size_t kFinishingIterations = 2;
constexpr double kMinEpochGain = 0.001;
constexpr std::size_t kMinEpochs = 3;
constexpr std::size_t kMaxEpochs = 20;

Table item_table(const GraphRankOptions& options) {
  if (options.dim < 1 || options.dim > kMaxDim)
    fail("GraphRank", "dim = ", options.dim, " must lie in [1, ", kMaxDim, "]");
  // A new item's row is small beside the others, whose columns have length 1.
  return Table({.name = "item",
                .dim = static_cast<std::int64_t>(options.dim),
                .init = Uniform{-1e-4, 1e-4},
                .seed = options.seed});
}

Table copy_of(const Table& table) {
  const std::vector<Key> keys = table.keys();
  std::vector<float> rows(keys.size() * table.dim());
  table.get(keys, {rows.data(), keys.size(), table.dim()});
  Table copy(table.options());
  copy.set(keys, {rows.data(), keys.size(), table.dim()});
  return copy;
}

void add_texts(Tensors& tensors, const std::string& side, data::TextBuilder texts) {
  tensors[side + ".texts"] =
      owning_tensor<std::uint8_t>(std::vector<char>(texts.bytes.begin(), texts.bytes.end()));
  tensors[side + ".text_offsets"] = owning_tensor<std::int64_t>(std::move(texts.offsets));
}

// All of a model that follows from its graph alone. The ids have no texts yet.
Tensors tensors_of(const Graph& graph) {
  Neighbors neighbors = find_neighbors(graph);
  const double total = std::accumulate(graph.item_degrees.begin(), graph.item_degrees.end(), 0.0);
  Tensors tensors = {
      {"user.keys", owning_tensor<Key>(graph.user_keys)},
      {"item.keys", owning_tensor<Key>(graph.item_keys)},
      {"item.by_key", owning_tensor<std::int32_t>(graph.items_by_key)},
      {"item.stats", owning_tensor<float>(std::move(neighbors.stats))},
      {"history.offsets", owning_tensor<std::int64_t>(graph.user_offsets)},
      {"history.items", owning_tensor<std::int32_t>(graph.items)},
      {"history.strengths", owning_tensor<float>(graph.strengths)},
      {"history.times", owning_tensor<double>(graph.times)},
      {"neighbor.offsets", owning_tensor<std::int64_t>(std::move(neighbors.offsets))},
      {"neighbor.lists", owning_tensor<std::int32_t>(std::move(neighbors.lists))},
      {"constants", owning_tensor<double>(std::vector{graph.median_strength, total,
                                                      graph.times.empty() ? 0.0 : 1.0})}};
  for (const char* side : {"user", "item"}) add_texts(tensors, side, {});
  return tensors;
}

Tensor weight_tensor(const Weights& weights) {
  return owning_tensor<float>(std::vector(weights.begin(), weights.end()));
}

std::shared_ptr<const ModelArrays> model_of(Tensors tensors, const Table& vectors) {
  UnitVectors units = unit_vectors(values_of<Key>(tensors, "item.keys"), vectors);
  const auto old_stats = values_of<float, ItemStats>(tensors, "item.stats");
  std::vector<ItemStats> stats(old_stats.begin(), old_stats.end());
  for (std::size_t i = 0; i < std::min(stats.size(), units.lengths.size()); ++i)
    stats[i].length = units.lengths[i];
  tensors["item.stats"] = owning_tensor<float>(std::move(stats));
  return std::make_shared<ModelArrays>(std::move(tensors), vectors.dim(),
                                       storage_in_memory(std::move(units.values)));
}

}  // namespace

std::size_t choose_dim(const Interactions& interactions) {
  std::vector<Key> items;
  items.reserve(interactions.size());
  for (std::size_t user = 0; user < interactions.users().size(); ++user) {
    for (const Interactions::Pair& pair : interactions.pairs(user)) items.push_back(pair.item);
  }
  // With nearly as many dimensions as items, all vectors would be at right angles.
  const std::size_t rank =
      std::min(interactions.users().size(), number_keys(items).distinct.size());
  return std::clamp<std::size_t>(std::bit_floor(rank / 8), 2, 128);
}

struct GraphRank::Parts {
  // What the epochs work on. It follows from the pairs and the seed, and so is not saved.
  struct TuningData {
    TuningData(const Interactions& kept, Interactions held)
        : graph(kept), tensors(tensors_of(graph)), validation(std::move(held)) {}

    Graph graph;
    Tensors tensors;
    Interactions validation;
  };

  explicit Parts(const GraphRankOptions& given)
      : options(given), tuning_vectors(item_table(given)), vectors(item_table(given)) {}

  const ModelArrays& finished() const {
    if (!model) fail<std::logic_error>("GraphRank", "the model is not finished");
    return *model;
  }

  // Iterates on a copy of `start`, and then replaces the finished model.
  void build(const Interactions& all, const PairTexts& texts, const Weights& tuned,
             const Table& start, std::size_t iterations) {
    const Graph graph(all);
    Table next = copy_of(start);
    for (std::size_t i = 0; i < iterations; ++i) iterate_subspace(graph, next);
    Tensors tensors = tensors_of(graph);
    tensors["weights"] = weight_tensor(tuned);
    add_texts(tensors, "user", texts.users.texts_of(graph.user_keys));
    add_texts(tensors, "item", texts.items.texts_of(graph.item_keys));
    model = model_of(std::move(tensors), next);
    vectors = next;
  }

  GraphRankOptions options;
  std::optional<Interactions> pairs;  // From start() to finish().
  std::optional<TuningData> tuning;
  Table tuning_vectors;
  Weights weights = kPriorWeights;
  std::vector<double> losses;  // Of the epochs.

  Table vectors;
  std::shared_ptr<const ModelArrays> model;
};

GraphRank::GraphRank(const GraphRankOptions& options) : parts_(std::make_unique<Parts>(options)) {}
GraphRank::GraphRank(GraphRank&&) noexcept = default;
GraphRank& GraphRank::operator=(GraphRank&&) noexcept = default;
GraphRank::~GraphRank() = default;

void GraphRank::start(Interactions interactions) {
  bool has_strength = false;
  for (std::size_t user = 0; user < interactions.users().size() && !has_strength; ++user)
    has_strength =
        std::ranges::any_of(interactions.pairs(user), [](auto& pair) { return pair.strength > 0; });
  if (!has_strength)
    fail("GraphRank", "no pair has a strength above 0, so there is nothing to learn");
  parts_->pairs = std::move(interactions);
  parts_->tuning.reset();
}

double GraphRank::train_epoch() {
  Parts& parts = *parts_;
  if (!parts.pairs) fail<std::logic_error>("GraphRank", "an epoch needs start() first");
  if (!parts.tuning) {
    auto [kept, held] = parts.pairs->split(derive(parts.options.seed, 1), nullptr, kTuningUsers);
    parts.tuning.emplace(kept, std::move(held));
  }
  iterate_subspace(parts.tuning->graph, parts.tuning_vectors);
  Tensors tensors = parts.tuning->tensors;
  tensors["weights"] = weight_tensor(parts.weights);
  const Tuned tuned =
      tune_weights(*model_of(std::move(tensors), parts.tuning_vectors), parts.tuning->validation);
  parts.weights = tuned.weights;
  return parts.losses.emplace_back(tuned.loss);
}

bool GraphRank::converged() const {
  const std::vector<double>& losses = parts_->losses;
  if (losses.size() < kMinEpochs) return false;
  return losses.size() >= kMaxEpochs || losses.end()[-2] - losses.back() < kMinEpochGain;
}

void GraphRank::finish(const PairTexts& texts) {
  Parts& parts = *parts_;
  if (!parts.pairs) fail<std::logic_error>("GraphRank", "finish() needs start() first");
  parts.tuning.reset();
  parts.build(*parts.pairs, texts, parts.weights, parts.tuning_vectors, kFinishingIterations);
  parts.pairs.reset();
}

void GraphRank::add(const Interactions& more, const PairTexts& texts, std::size_t iterations) {
  if (iterations == 0) fail("GraphRank", "new items need at least one iteration");
  const Interactions all = interactions().merged(more);
  PairTexts all_texts = this->texts();
  all_texts.users.add(texts.users);
  all_texts.items.add(texts.items);
  parts_->build(all, all_texts, parts_->model->weights, parts_->vectors, iterations);
}

GraphRank GraphRank::copy() const {
  GraphRank other(parts_->options);
  Parts& parts = *other.parts_;
  parts.tuning_vectors = copy_of(parts_->tuning_vectors);
  parts.weights = parts_->weights;
  parts.losses = parts_->losses;
  // Learning replaces these two, and never changes them.
  parts.vectors = parts_->vectors;
  parts.model = parts_->model;
  return other;
}

Interactions GraphRank::interactions() const {
  const ModelArrays& model = parts_->finished();
  std::vector<Key> users;
  std::vector<Key> items;
  for (std::size_t user = 0; user < model.users.keys.size(); ++user) {
    for (const std::uint32_t item : model.history_items.list(model.history_offsets, user)) {
      users.push_back(model.users.keys[user]);
      items.push_back(model.items.keys[item]);
    }
  }
  return Interactions({users, items, model.history_strengths.all(),
                       values_of<double>(model.tensors, "history.times")});
}

PairTexts GraphRank::texts() const {
  const ModelArrays& model = parts_->finished();
  const auto texts_of = [](const ModelArrays::Ids& ids) {
    IdTexts texts;
    for (std::size_t i = 0; i < ids.keys.size(); ++i) {
      const std::span<const char> text = ids.texts.list(ids.text_offsets, i);
      texts.add(ids.keys[i], {text.data(), text.size()});
    }
    return texts;
  };
  return {texts_of(model.users), texts_of(model.items)};
}

bool GraphRank::is_finished() const { return parts_->model != nullptr; }

Ranker GraphRank::ranker() const {
  parts_->finished();
  return Ranker(parts_->model);
}

std::vector<CheckpointTable> GraphRank::tables() const {
  return {{parts_->vectors, "vectors"}, {parts_->tuning_vectors, "tuning"}};
}

Tensors GraphRank::state() const {
  Tensors state = parts_->model ? parts_->model->tensors : Tensors();
  state["tuning.weights"] = weight_tensor(parts_->weights);
  state["tuning.losses"] = owning_tensor<double>(parts_->losses);
  return state;
}

void GraphRank::set_state(const Tensors& state) {
  const auto weights = values_of<float>(state, "tuning.weights");
  const auto losses = values_of<double>(state, "tuning.losses");
  if (weights.size() != kFeatures) fail("GraphRank", "the state is of another model");
  std::shared_ptr<const ModelArrays> model;
  if (state.contains("item.keys")) {
    Tensors own = state;
    own.erase("tuning.weights");
    own.erase("tuning.losses");
    for (auto& [name, tensor] : own) {
      if (tensor.owner) continue;
      const auto copy =
          std::make_shared<std::vector<std::byte>>(tensor.bytes.begin(), tensor.bytes.end());
      tensor.bytes = *copy;
      tensor.owner = copy;
    }
    model = model_of(std::move(own), parts_->vectors);
  }
  parts_->losses.assign(losses.begin(), losses.end());
  std::ranges::copy(weights, parts_->weights.begin());
  parts_->model = std::move(model);
}

}  // namespace keyrow::retrieval
