// The items that the model scores for one user, and their features. docs/retrieval.md describes
// both.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "retrieval/history.h"
#include "retrieval/top_items.h"

namespace keyrow::retrieval {

constexpr std::size_t kWalkCandidates = 128;
constexpr std::size_t kPopularCandidates = 50;

// The weights before any data has been seen.
extern const Weights kPriorWeights;

// One thread's working memory, which has two values for each item of the model.
class Candidates {
 public:
  // The unseen neighbors of the history's items, each with the weight that they send to it. The
  // result lasts until the next call.
  std::span<Scored> reach(const ModelArrays& model, const History& history);

  // Takes the best of those. Returns false if they are too few.
  bool walk(const ModelArrays& model, const History& history);

  // Then fills up from `nearest`, adds the most popular items, and works out all features. The
  // features of the unseen items are the same with `include_seen`.
  void describe(const ModelArrays& model, const History& history, std::span<const Scored> nearest,
                bool include_seen);

  std::span<const std::uint32_t> items() const { return items_; }
  std::size_t unseen_count() const { return unseen_; }  // They come first.
  std::span<const float> feature(std::size_t f) const {
    return {features_.data() + f * items_.size(), items_.size()};
  }

 private:
  static constexpr std::size_t kWalks = 8;

  float* line(std::size_t f) { return features_.data() + f * items_.size(); }
  void add(std::uint32_t item);
  void choose(const ModelArrays& model, const History& history, std::span<const Scored> nearest,
              bool include_seen);
  void describe_walks(const ModelArrays& model, const History& history);
  void describe_items(const ModelArrays& model, float activity);
  void describe_vectors(const ModelArrays& model, const History& history, float activity);

  // By item, and all zeros between two calls, unless one has thrown.
  std::vector<float> sums_;
  std::vector<std::uint32_t> places_;  // In items_, from 1.
  bool is_dirty_ = false;

  std::vector<std::uint32_t> reached_;
  std::vector<Scored> choices_;
  std::vector<float> overlaps_;  // For each source, the weight that the others have sent to it.
  std::vector<std::uint32_t> items_;
  std::size_t unseen_ = 0;
  std::vector<std::array<float, kWalks>> walks_;
  std::vector<float> features_;
  std::vector<float> directions_;
  std::vector<const float*> rows_;
  std::vector<float> row_buffer_;
};

}  // namespace keyrow::retrieval
