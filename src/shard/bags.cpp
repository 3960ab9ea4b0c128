#include "keyrow/shard/bags.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "shard/router.h"
#include "table/batch.h"

namespace keyrow::shard {
namespace {

// Sets where the runs of a message lie, if that starts at word `first`. Returns its end, in halves.
std::size_t place_runs(std::span<BagRun> runs, std::size_t first, bool weighted) {
  for (BagRun& run : runs) run.keys = std::exchange(first, first + run.ids);
  std::size_t half = 2 * first;
  for (BagRun& run : runs) run.lengths = std::exchange(half, half + run.samples);
  for (BagRun& run : runs) run.weights = std::exchange(half, half + (weighted ? run.ids : 0));
  return half;
}

}  // namespace

void check_bags(std::span<const Feature> features, const JaggedBatch& batch) {
  checked_bags(features, batch);
}

struct Packer::State {
  Device device;
  std::unique_ptr<DeviceBags> bags;
  std::vector<BagRun> runs;
  std::vector<std::size_t> gaps;
  std::vector<MessageShape> shapes;
  std::size_t words = 0;
};

Packer::Packer(Device device, const JaggedBatch& batch, std::span<const BagSlice> slices)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  check_sizes(batch);
  check_reachable(state.device = device, batch);
  for (const BagSlice& slice : slices) {
    if (slice.begin > slice.end || slice.end > batch.samples)
      fail("lookup", "there is no such run of samples");
    for (const std::size_t i : slice.inputs) {
      if (i >= batch.inputs) fail("lookup", "there is no input ", i, " among ", batch.inputs);
      state.runs.push_back(
          {.input = i, .first_sample = slice.begin, .samples = slice.end - slice.begin});
    }
  }
  state.bags = router_of(device).check_bags(batch);
  state.bags->find_ids(state.runs);
  std::span<BagRun> rest = state.runs;
  for (const BagSlice& slice : slices) {
    const std::span<BagRun> runs = rest.first(slice.inputs.size());
    rest = rest.subspan(runs.size());
    MessageShape& shape = state.shapes.emplace_back(MessageShape{slice.end - slice.begin, {}});
    for (const BagRun& run : runs) shape.ids.push_back(run.ids);
    const std::size_t end = place_runs(runs, state.words, batch.weights.has_value());
    if (end % 2 != 0) state.gaps.push_back(end);
    state.words = (end + 1) / 2;
  }
}

Packer::Packer(Packer&&) noexcept = default;
Packer& Packer::operator=(Packer&&) noexcept = default;
Packer::~Packer() = default;

const std::vector<MessageShape>& Packer::shapes() const { return state_->shapes; }

void Packer::write(std::span<std::int64_t> words) const {
  if (words.size() != state_->words)
    fail("lookup", "the messages have ", state_->words, " words, not ", words.size());
  check_reachable(state_->device, {words.data()});
  state_->bags->pack(state_->runs, state_->gaps, words);
}

std::vector<std::size_t> unpack(Device device, std::span<const std::int64_t> words,
                                std::span<const MessageShape> shapes, Join join,
                                const UnpackedBags& batch) {
  const std::span<float> weights = batch.weights.value_or(std::span<float>());
  check_reachable(device, {words.data(), batch.keys.data(), batch.lengths.data(), weights.data()});
  std::vector<BagRun> runs;
  std::vector<std::size_t> ids_per_input;
  std::size_t size = 0;
  std::size_t ids = 0;
  std::size_t bags = 0;
  for (const MessageShape& shape : shapes) {
    const std::size_t first_input = join == Join::kSamples ? 0 : ids_per_input.size();
    ids_per_input.resize(first_input + shape.ids.size());
    bool fits = join == Join::kInputs || shape.ids.size() == shapes[0].ids.size();
    for (std::size_t i = 0; i < shape.ids.size(); ++i) {
      fits &= std::max(shape.ids[i], shape.samples / 2) <= words.size();
      runs.push_back({.input = first_input + i, .samples = shape.samples, .ids = shape.ids[i]});
      ids_per_input[first_input + i] += shape.ids[i];
      ids += shape.ids[i];
      bags += shape.samples;
    }
    const std::span<BagRun> added = std::span(runs).last(shape.ids.size());
    size = (place_runs(added, size, batch.weights.has_value()) + 1) / 2;
    if (!fits || size > words.size()) fail("lookup", "the messages do not fit their sizes");
  }
  if (batch.keys.size() != ids || batch.lengths.size() != bags ||
      (batch.weights && weights.size() != ids)) {
    fail("lookup", "the batch does not fit its messages");
  }
  std::ranges::stable_sort(runs, {}, &BagRun::input);
  router_of(device).unpack(words, runs, batch.keys, batch.lengths, weights);
  return ids_per_input;
}

}  // namespace keyrow::shard
