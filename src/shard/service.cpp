#include <algorithm>
#include <optional>

#include "base/buffer.h"
#include "base/shapes.h"
#include "keyrow/shard/route.h"
#include "shard/message.h"

namespace keyrow::shard {

struct Service::State {
  // The rows of one group for one rank.
  struct Answer {
    std::size_t rank;
    std::size_t group;
    std::size_t first;  // In floats.
  };

  std::vector<Group> groups;
  bool pooled;
  std::vector<Layout> layouts = {};
  std::size_t words = 0;
  std::size_t floats = 0;
  std::vector<Answer> answers = {};
  std::optional<Plan> plan = std::nullopt;
};

Service::Service(std::span<const Feature> features, bool pooled,
                 MatrixView<const std::int64_t> headers)
    : state_(std::make_unique<State>(State{groups_of(features, pooled), pooled})) {
  State& state = *state_;
  if (headers.columns <= state.groups.size()) fail("lookup", "a header is too short");
  state.layouts.reserve(headers.rows);
  state.answers.reserve(headers.rows * state.groups.size());
  for (std::size_t r = 0; r < headers.rows; ++r) {
    const Layout& layout = state.layouts.emplace_back(
        state.groups, std::span(headers.data + r * headers.stride, headers.columns));
    // Even an empty request gets an answer: a table's steps must be counted alike on all ranks.
    for (std::size_t g = 0; g < state.groups.size(); ++g) {
      if (state.groups[g].placement.holds_any())
        state.answers.push_back({r, g, state.floats + layout.parts[g].rows});
    }
    state.words += layout.words;
    state.floats += layout.floats;
  }
}

Service::Service(Service&&) noexcept = default;
Service& Service::operator=(Service&&) noexcept = default;
Service::~Service() = default;

MessageSizes Service::sizes() const { return sizes_of(state_->layouts); }

void Service::lookup(std::span<const Key> keys, std::span<float> rows, LookupMode mode) {
  State& state = *state_;
  if (keys.size() != state.words || rows.size() != state.floats)
    fail("lookup", "the arrays do not fit the headers");
  if (state.answers.empty()) return;

  // Each rank's keys of each group are one input. Its repeats are one more input, which no feature
  // reads.
  const bool counts =
      mode == LookupMode::kInsert && std::ranges::any_of(state.groups, &Group::counts);
  const Buffer<std::uint32_t> repeats(counts ? state.words : 0);
  if (counts) std::fill_n(repeats.data(), state.words, 0);
  std::vector<std::int64_t> lengths;
  lengths.reserve(state.layouts.size() * (state.groups.size() + 1));
  std::size_t first = 0;
  for (const Layout& layout : state.layouts) {
    for (std::size_t g = 0; g < state.groups.size(); ++g) {
      const Layout::Part& part = layout.parts[g];
      lengths.push_back(static_cast<std::int64_t>(part.count));
      if (!counts || !state.groups[g].counts) continue;
      std::ranges::copy(keys.subspan(first + part.repeats, part.count),
                        repeats.data() + first + part.keys);
    }
    lengths.push_back(static_cast<std::int64_t>(layout.words - layout.parts[0].repeats));
    first += layout.words;
  }
  std::vector<Feature> features;
  std::vector<MatrixView<float>> outputs;
  for (const auto& [rank, g, place] : state.answers) {
    features.push_back({state.groups[g].table, rank * (state.groups.size() + 1) + g});
    outputs.push_back(
        {rows.data() + place, state.layouts[rank].parts[g].count, state.groups[g].dim});
  }
  const JaggedBatch batch = {.keys = keys,
                             .bags = lengths,
                             .format = BagFormat::kLengths,
                             .inputs = lengths.size(),
                             .samples = 1,
                             .repeats = {repeats.data(), counts ? state.words : 0}};
  state.plan = lookup_sequences(features, batch, outputs, mode);
}

void Service::backward(const Gradient& sums, MatrixView<const std::int64_t> given) const {
  const State& state = *state_;
  check_shape("backward", "the gradient", sums.values, 1, state.floats);
  check_shape("backward", "the flags", given, state.layouts.size(),
              state.pooled ? 1 : state.groups.size());
  for (std::size_t a = 0; state.plan && a < state.answers.size(); ++a) {
    const auto& [rank, g, place] = state.answers[a];
    if (given.data[rank * given.stride + (state.pooled ? 0 : g)] == 0) continue;
    const MatrixView<const float> values = {
        sums.values.data + place, state.layouts[rank].parts[g].count, state.groups[g].dim};
    keyrow::backward(*state.plan, {values, sums.owner, sums.scale}, a);
  }
}

}  // namespace keyrow::shard
