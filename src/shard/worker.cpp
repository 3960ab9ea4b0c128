#include "keyrow/shard/worker.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/buffer.h"
#include "base/parallel.h"
#include "keyrow/shard/placement.h"
#include "keyrow/shard/route.h"
#include "shard/mailbox.h"
#include "shard/wire.h"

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
  const Route route({&feature, 1}, one_key_a_sample(keys), /*pooled=*/false);
  const MatrixView<const std::int64_t> headers = route.headers();
  const MessageSizes sizes = route.sizes();
  const std::size_t ranks = state_->ranks;
  const std::size_t limit = max_keys_requested(feature.table);

  RowRequests result = {Requests(ranks), std::vector<std::int32_t>(keys.size())};
  for (std::size_t r = 0, first = 0; r < ranks; first += sizes.words[r++]) {
    auto rest = route.keys().subspan(first, headers.data[r * headers.stride + 1]);
    for (std::size_t at = r; !rest.empty(); at += ranks) {
      if (at >= result.requests.size()) result.requests.resize(result.requests.size() + ranks);
      const auto piece = rest.first(std::min(limit, rest.size()));
      WireWriter request;
      request.word(RequestKind::kRows).word(table).word(mode == LookupMode::kPreview);
      result.requests[at] = request.word(piece.size()).values(piece).take();
      rest = rest.subspan(piece.size());
    }
  }
  // The route's rows start with some zeros, which the answers lack.
  const std::size_t dim = feature.table.dim();
  const std::size_t first_row = round_up(static_cast<std::size_t>(headers.data[0]), dim) / dim;
  std::ranges::transform(route.feature_rows()[0].ids, result.rows.begin(), [&](std::uint32_t row) {
    return static_cast<std::int32_t>(row - first_row);
  });
  return result;
}

std::vector<std::string> Worker::split_gradient(std::int64_t table, IntView keys,
                                                MatrixView<const float> gradient) const {
  const Feature feature = state_->table(table).feature;
  const Route route({&feature, 1}, one_key_a_sample(keys), /*pooled=*/false);
  const MatrixView<const std::int64_t> headers = route.headers();
  const MessageSizes sizes = route.sizes();
  const auto end_of = [&](std::size_t r) {
    return static_cast<std::size_t>(headers.data[r * headers.stride]) + sizes.floats[r];
  };
  const Buffer<float> sums(end_of(state_->ranks - 1));
  route.sum({&gradient, 1}, {sums.data(), end_of(state_->ranks - 1)});

  std::vector<std::string> messages;
  for (std::size_t r = 0, first = 0; r < state_->ranks; first += sizes.words[r++]) {
    const std::int64_t count = headers.data[r * headers.stride + 1];
    const std::size_t floats = count * feature.table.dim();
    WireWriter message;
    message.word(count).word(sizes.words[r]).values(route.keys().subspan(first, sizes.words[r]));
    messages.push_back(message.values(std::span(sums.data() + end_of(r) - floats, floats)).take());
  }
  return messages;
}

void Worker::add_gradients(std::int64_t table, std::span<const std::string_view> messages) const {
  const auto [feature, times] = state_->table(table);
  std::vector<std::int64_t> headers;  // As a Route's, of rows that start at 0.
  std::vector<Key> words;
  const auto sums = std::make_shared<std::vector<float>>();
  for (const std::string_view message : messages) {
    if (message.empty()) continue;
    WireReader reader(message);
    const std::uint64_t count = reader.word();
    const std::size_t first = words.size();
    reader.append_to(words, reader.word());
    reader.append_to(*sums, count, feature.table.dim());
    WireReader::require(reader.at_end() && count <= words.size() - first);
    headers.insert(headers.end(), {0, static_cast<std::int64_t>(count)});
    if (times) times->note_gradient({words.data() + first, count});
  }
  const std::size_t senders = headers.size() / 2;
  if (senders == 0) return;
  Service service({&feature, 1}, /*pooled=*/false, {headers.data(), senders, 2});
  const Buffer<float> rows(sums->size());
  service.lookup(words, {rows.data(), sums->size()}, LookupMode::kInsert);
  const std::vector<std::int64_t> given(senders, 1);
  service.backward({{sums->data(), 1, sums->size()}, sums}, {given.data(), senders, 1});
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
