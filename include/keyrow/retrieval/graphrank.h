// GraphRank, the retrieval model: from a list of interactions to each user's best items.
// docs/retrieval.md describes the method.
//
//   GraphRank model(Interactions({users, items}));
//   while (!model.converged()) model.train_epoch();
//   model.finish();
//   const Rankings lists = model.ranker().recommend(users, {.k = 10});
//
// Time and memory are linear in the interactions, and the bits do not depend on the number of
// threads. Calls must not overlap, but a ranker stays valid whatever its model does later.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "keyrow/checkpoint.h"
#include "keyrow/retrieval/interactions.h"
#include "keyrow/retrieval/ranker.h"
#include "keyrow/tensor.h"

namespace keyrow::retrieval {

inline constexpr std::size_t kMaxDim = 1024;

// The dim of the vectors that suits these interactions.
std::size_t choose_dim(const Interactions& interactions);

struct GraphRankOptions {
  std::size_t dim = 128;  // 1 to kMaxDim.
  std::uint64_t seed = 0;
};

class GraphRank {
 public:
  explicit GraphRank(const GraphRankOptions& options);
  GraphRank(GraphRank&&) noexcept;
  GraphRank& operator=(GraphRank&&) noexcept;
  ~GraphRank();

  // Gives it the pairs to train on, of which some must have a strength above 0. It sets a part of
  // them aside for tuning. After a load, it takes the same pairs again and goes on where it was.
  void start(Interactions interactions);

  // Improves the vectors by one iteration, fits the features' weights to the pairs that were set
  // aside, and returns their loss.
  double train_epoch();
  bool converged() const;  // Whether the last epoch has gained next to nothing.

  // Learns the pairs that were set aside too, and makes the ranker. After another start(), epochs
  // go on from before this, and the ranker stays until the next finish().
  void finish(const PairTexts& texts = {});

  // A finished model takes in further pairs, with new users and items. The vectors go on from where
  // they are for so many iterations, and the weights stay. If it throws, nothing has changed.
  void add(const Interactions& more, const PairTexts& texts = {}, std::size_t iterations = 2);

  // A model in the same state, less the pairs of start(), that learns apart from this one.
  GraphRank copy() const;

  // All that a finished model has learnt from.
  Interactions interactions() const;
  PairTexts texts() const;

  bool is_finished() const;
  Ranker ranker() const;  // Throws std::logic_error unless it is finished.

  // For save() and load(). Each is named "item"; the modules are "vectors" and "tuning".
  std::vector<CheckpointTable> tables() const;
  // All that is not in the tables. Set it after they are loaded.
  Tensors state() const;
  void set_state(const Tensors& state);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace keyrow::retrieval
