#include "keyrow/shard/worker.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "base/buffer.h"
#include "base/shapes.h"
#include "keyrow/shard/placement.h"
#include "keyrow/shard/route.h"
#include "shard/mailbox.h"
#include "shard/message.h"
#include "shard/router.h"
#include "shard/wire.h"
#include "table/batch.h"

namespace keyrow::shard {
namespace {

// Far below the 2 GB that a protocol buffer holds.
constexpr std::size_t kMaxAnswerBytes = 64 << 20;

JaggedBatch one_key_a_sample(IntView keys) {
  return {.keys = keys, .bags = {}, .format = BagFormat::kUniform, .samples = keys.size()};
}

std::size_t max_keys_requested(const Table& table) {
  return std::min(kMaxPieceBytes / sizeof(Key), kMaxAnswerBytes / sizeof(float) / table.dim());
}

// A table's distinct keys, by rank. Their rows lie rank after rank, behind the one for padding.
struct RoutedKeys {
  RoutedKeys(const Feature& feature, IntView keys) : dim(feature.table.dim()) {
    const std::vector<KeyGroup> groups = groups_of({&feature, 1}, /*pooled=*/false);
    const RoutedFeature routed = {0, dim, false, 0, 0};
    const JaggedBatch batch = one_key_a_sample(keys);
    check_sizes(batch);
    check_reachable({}, batch);
    route = cpu_router().route({groups, {&routed, 1}, batch, /*pooled=*/false});
    std::size_t word = 0;
    std::size_t row = 1;
    for (const std::size_t count : route->key_counts()) {
      places.push_back({word, word + count, row * dim, (row + count) * dim});
      word += groups[0].counts ? 2 * count : count;
      row += count;
    }
    words.resize(word);
    route->write_keys(places, words);
  }

  // The rank's keys, and then any repeats.
  std::span<const Key> words_for(std::size_t rank) const {
    const std::size_t end = rank + 1 < places.size() ? places[rank + 1].keys : words.size();
    return std::span(words).first(end).subspan(places[rank].keys);
  }

  std::size_t dim;
  std::unique_ptr<DeviceRoute> route;
  std::vector<KeyPlace> places;
  std::vector<Key> words;
};

}  // namespace

struct Worker::State {
  struct ServedTable {
    Feature feature;
    std::optional<LookupTimes> times;
  };

  State(int own_rank, int all_ranks, double timeout)
      : rank(own_rank), ranks(all_ranks), mailbox(rank, ranks, timeout) {}

  ServedTable table(std::int64_t number) {
    const std::scoped_lock lock(mutex);
    const auto found = tables.find(number);
    if (found == tables.end()) fail("workers", "worker ", rank, " has no table number ", number);
    return found->second;
  }

  std::string rows_for(WireReader request) {
    const auto [feature, times] = table(static_cast<std::int64_t>(request.word()));
    const LookupMode mode = request.word() == 0 ? LookupMode::kFind : LookupMode::kPreview;
    std::vector<Key> keys;
    request.append_to(keys, request.word());
    WireReader::require(keys.size() <= max_keys_requested(feature.table));
    const Buffer<float> rows(keys.size() * feature.table.dim());
    const MatrixView<float> output = {rows.data(), keys.size(), feature.table.dim()};
    lookup_sequences({&feature, 1}, one_key_a_sample(keys), {&output, 1}, mode);
    if (times) times->note_lookup(keys);
    return WireWriter().values(std::span(rows.data(), output.rows * output.columns)).take();
  }

  const std::size_t rank;
  const std::size_t ranks;
  Mailbox mailbox;
  std::mutex mutex;
  std::map<std::int64_t, ServedTable> tables;
};

Worker::Worker(int rank, int ranks, double timeout) {
  if (rank < 0 || rank >= ranks) fail("workers", "rank ", rank, " must be among ", ranks);
  state_ = std::make_unique<State>(rank, ranks, timeout);
}

Worker::~Worker() = default;

int Worker::rank() const { return static_cast<int>(state_->rank); }
int Worker::ranks() const { return static_cast<int>(state_->ranks); }

void Worker::add_table(std::int64_t number, const Table& table, std::optional<LookupTimes> times) {
  if (table.options().padding_idx) fail("workers", "a worker's table takes no padding_idx");
  assign_shard(table, rank(), ranks());
  const std::scoped_lock lock(state_->mutex);
  state_->tables.insert_or_assign(number, State::ServedTable{{table}, std::move(times)});
}

void Worker::remove_table(std::int64_t number) {
  const std::scoped_lock lock(state_->mutex);
  state_->tables.erase(number);
}

std::string Worker::answer(std::string_view request) {
  state_->mailbox.check_job();
  WireReader reader(request);
  const std::uint64_t kind = reader.word();
  WireReader::require(kind <= static_cast<std::uint64_t>(RequestKind::kPiece));
  switch (static_cast<RequestKind>(kind)) {
    case RequestKind::kRows:
      return state_->rows_for(reader);
    case RequestKind::kPiece:
      state_->mailbox.receive(reader);
      break;
    case RequestKind::kPing:
      break;
  }
  return {};
}

RowRequests Worker::request_rows(std::int64_t table, IntView keys, LookupMode mode) const {
  if (mode == LookupMode::kInsert) fail("workers", "a worker's lookup cannot insert");
  state_->mailbox.check_job();
  const Feature feature = state_->table(table).feature;
  const RoutedKeys routed(feature, keys);
  const std::size_t ranks = state_->ranks;
  const std::size_t limit = max_keys_requested(feature.table);

  RowRequests result = {Requests(ranks), std::vector<std::int32_t>(keys.size())};
  for (std::size_t r = 0; r < ranks; ++r) {
    auto rest = routed.words_for(r).first(routed.route->key_counts()[r]);
    for (std::size_t at = r; !rest.empty(); at += ranks) {
      if (at >= result.requests.size()) result.requests.resize(result.requests.size() + ranks);
      const auto piece = rest.first(std::min(limit, rest.size()));
      WireWriter request;
      request.word(RequestKind::kRows).word(table).word(mode == LookupMode::kPreview);
      result.requests[at] = request.word(piece.size()).values(piece).take();
      rest = rest.subspan(piece.size());
    }
  }
  const std::uint32_t* rows = routed.route->rows_of(0);
  std::transform(rows, rows + keys.size(), result.rows.begin(),
                 [](std::uint32_t row) { return static_cast<std::int32_t>(row - 1); });
  return result;
}

std::vector<std::string> Worker::split_gradient(std::int64_t table, IntView keys,
                                                MatrixView<const float> gradient) const {
  const Feature feature = state_->table(table).feature;
  const RoutedKeys routed(feature, keys);
  if (gradient.data != nullptr)
    check_shape("backward", "the gradient", gradient, keys.size(), routed.dim);
  const std::size_t floats = routed.places.back().rows_end;
  const Buffer<float> sums(floats);
  routed.route->sum({&gradient, 1}, {sums.data(), floats});

  std::vector<std::string> messages;
  for (std::size_t r = 0; r < state_->ranks; ++r) {
    const KeyPlace& place = routed.places[r];
    const std::span<const Key> words = routed.words_for(r);
    WireWriter message;
    message.word(routed.route->key_counts()[r]).word(words.size()).values(words);
    message.values(std::span(sums.data() + place.rows, place.rows_end - place.rows));
    messages.push_back(message.take());
  }
  return messages;
}

void Worker::add_gradients(std::int64_t table, std::span<const std::string_view> messages) const {
  const auto [feature, times] = state_->table(table);
  std::vector<std::int64_t> headers;  // As a Route's, of rows that start at 0.
  std::vector<Key> words;
  // Those that the service takes for its own rank's, and the rest.
  const auto sums = std::make_shared<std::array<std::vector<float>, 2>>();
  std::size_t senders = 0;
  for (const std::string_view message : messages) {
    if (message.empty()) continue;
    WireReader reader(message);
    const std::uint64_t count = reader.word();
    const std::size_t first = words.size();
    reader.append_to(words, reader.word());
    reader.append_to((*sums)[senders++ == state_->rank ? 0 : 1], count, feature.table.dim());
    WireReader::require(reader.at_end() && count <= words.size() - first);
    constexpr std::int64_t kMaxRepeats = std::numeric_limits<std::uint32_t>::max();
    headers.insert(headers.end(), {0, kMaxRepeats, static_cast<std::int64_t>(count)});
    if (times) times->note_gradient({words.data() + first, count});
  }
  if (senders == 0) return;
  Service service({&feature, 1}, /*pooled=*/false, {headers.data(), senders, kHeaderCounts + 1});
  const auto& [local, remote] = *sums;
  const Buffer<float> rows(local.size() + remote.size());
  service.lookup(words, {rows.data(), local.size()}, {rows.data() + local.size(), remote.size()},
                 LookupMode::kInsert);
  const std::vector<std::int64_t> given(senders, 1);
  service.backward({{local.data(), 1, local.size()}, sums},
                   {{remote.data(), 1, remote.size()}, sums}, {given.data(), senders, 1});
}

Requests Worker::post(std::string_view channel, std::string_view activity,
                      std::span<const std::string_view> parts) {
  return state_->mailbox.post(channel, activity, parts);
}

Requests Worker::wait(std::string_view channel) { return state_->mailbox.wait(channel); }

std::vector<std::string> Worker::collect(std::string_view channel) {
  return state_->mailbox.collect(channel);
}

void Worker::fail_job(std::string_view cause) { state_->mailbox.fail_job(cause); }

}  // namespace keyrow::shard
