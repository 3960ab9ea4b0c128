#include <algorithm>
#include <optional>

#include "base/shapes.h"
#include "keyrow/shard/route.h"
#include "shard/message.h"
#include "shard/router.h"

namespace keyrow::shard {

struct Service::State {
  // The rows of one group for one rank.
  struct Answer {
    std::size_t rank;
    std::size_t group;
    bool is_local;
    std::size_t first;  // In floats, among the local or the remote answers.
  };

  std::vector<Feature> features;
  std::vector<KeyGroup> groups;
  bool pooled;
  std::vector<Layout> layouts = {};
  std::size_t words = 0;
  std::size_t local_floats = 0;
  std::size_t remote_floats = 0;
  std::uint64_t max_repeats = 0;
  std::vector<Answer> answers = {};
  std::optional<Plan> plan = std::nullopt;
};

Service::Service(std::span<const Feature> features, bool pooled,
                 MatrixView<const std::int64_t> headers)
    : state_(std::make_unique<State>(
          State{{features.begin(), features.end()}, groups_of(features, pooled), pooled})) {
  State& state = *state_;
  if (headers.columns < kHeaderCounts + state.groups.size())
    fail("lookup", "a header is too short");
  state.layouts.reserve(headers.rows);
  state.answers.reserve(headers.rows * state.groups.size());
  for (std::size_t r = 0; r < headers.rows; ++r) {
    const std::span header(headers.data + r * headers.stride, headers.columns);
    const Layout& layout = state.layouts.emplace_back(state.groups, header);
    const bool is_local = static_cast<int>(r) == state.groups[0].placement.rank;
    std::size_t& floats = is_local ? state.local_floats : state.remote_floats;
    // Even an empty request gets an answer: a table's steps must be counted alike on all ranks.
    for (std::size_t g = 0; g < state.groups.size(); ++g) {
      if (state.groups[g].placement.holds_any())
        state.answers.push_back({r, g, is_local, floats + layout.parts[g].rows});
    }
    state.words += layout.words;
    floats += layout.floats;
    state.max_repeats = std::max<std::uint64_t>(state.max_repeats, header[kHeaderRepeats]);
  }
}

Service::Service(Service&&) noexcept = default;
Service& Service::operator=(Service&&) noexcept = default;
Service::~Service() = default;

MessageSizes Service::sizes() const { return sizes_of(state_->layouts); }

void Service::lookup(std::span<const Key> keys, std::span<float> local, std::span<float> remote,
                     LookupMode mode) {
  State& state = *state_;
  if (keys.size() != state.words || local.size() != state.local_floats ||
      remote.size() != state.remote_floats) {
    fail("lookup", "the arrays do not fit the headers");
  }
  if (state.answers.empty()) return;
  const Device device = device_of(state.features);
  check_reachable(device, {keys.data(), local.data(), remote.data()});

  // Each rank's keys of each group are one input. Its repeats are one more input, which no feature
  // reads.
  std::vector<std::int64_t> lengths;
  lengths.reserve(state.layouts.size() * (state.groups.size() + 1));
  std::vector<RepeatRun> repeated;
  std::size_t first = 0;
  for (const Layout& layout : state.layouts) {
    for (std::size_t g = 0; g < state.groups.size(); ++g) {
      const Layout::Part& part = layout.parts[g];
      lengths.push_back(static_cast<std::int64_t>(part.count));
      if (mode == LookupMode::kInsert && state.groups[g].counts && part.count > 0)
        repeated.push_back({first + part.keys, first + part.repeats, part.count});
    }
    lengths.push_back(static_cast<std::int64_t>(layout.words - layout.parts[0].repeats));
    first += layout.words;
  }
  const std::shared_ptr<const std::uint32_t> repeats =
      repeated.empty() ? nullptr : router_of(device).read_repeats(keys, repeated);
  std::vector<Feature> features;
  std::vector<MatrixView<float>> outputs;
  for (const auto& [rank, g, is_local, place] : state.answers) {
    const KeyGroup& group = state.groups[g];
    features.push_back(
        {state.features[group.features[0]].table, rank * (state.groups.size() + 1) + g});
    outputs.push_back({(is_local ? local : remote).data() + place,
                       state.layouts[rank].parts[g].count, group.dim});
  }
  const JaggedBatch batch = {.keys = keys,
                             .bags = lengths,
                             .format = BagFormat::kLengths,
                             .inputs = lengths.size(),
                             .samples = 1,
                             .repeats = {repeats.get(), repeats ? state.words : 0},
                             .max_repeats = state.max_repeats};
  state.plan = lookup_sequences(features, batch, outputs, mode);
}

void Service::backward(const Gradient& local, const Gradient& remote,
                       MatrixView<const std::int64_t> given) const {
  const State& state = *state_;
  check_shape("backward", "the local gradient", local.values, 1, state.local_floats);
  check_shape("backward", "the remote gradient", remote.values, 1, state.remote_floats);
  check_shape("backward", "the flags", given, state.layouts.size(),
              state.pooled ? 1 : state.groups.size());
  for (std::size_t a = 0; state.plan && a < state.answers.size(); ++a) {
    const auto& [rank, g, is_local, place] = state.answers[a];
    if (given.data[rank * given.stride + (state.pooled ? 0 : g)] == 0) continue;
    const Gradient& sums = is_local ? local : remote;
    const MatrixView<const float> values = {
        sums.values.data + place, state.layouts[rank].parts[g].count, state.groups[g].dim};
    keyrow::backward(*state.plan, {values, sums.owner, sums.scale}, a);
  }
}

}  // namespace keyrow::shard
