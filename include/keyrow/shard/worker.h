// One process of a job whose tables are sharded by key, for a front end that has remote calls and
// no collectives. The caller carries each request to the answer() of its rank.
//
// A lookup needs nothing of the other ranks but their answers. All else is an exchange, in which
// every rank sends every rank some strings:
//
//   send(post(channel, ...));
//   while (pings = wait(channel), any is not empty) send(pings);
//   received = collect(channel);
//
// answer() never waits for another rank, so a request that stays unanswered means a lost one.
// Exchanges on different channels may run at once, in any order. Every call is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/frontend/lookup_times.h"
#include "keyrow/lookup.h"

namespace keyrow::shard {

// Rounds of one string for each rank. An empty request is not sent. The rounds go out one after the
// other, and no request is larger than the 4 MB that a gRPC server takes.
using Requests = std::vector<std::string>;

struct RowRequests {
  Requests requests;
  // The answers, joined rank by rank, are a float32 matrix. These are each key's row in it.
  std::vector<std::int32_t> rows;
};

class Worker {
 public:
  // The channel of the calls that a rank makes only while it is in no other exchange. A rank that
  // waits there for one that waits elsewhere, or the reverse, need not wait for the timeout.
  static constexpr std::string_view kExclusiveChannel{};
  // What a rank posts here ends the job of each rank that receives it, with its activity as the
  // cause. Nobody waits for it, so it also stops those whose next call is a lookup.
  static constexpr std::string_view kFailureChannel = "failure";

  // An exchange fails after `timeout` seconds.
  Worker(int rank, int ranks, double timeout);
  ~Worker();

  int rank() const;
  int ranks() const;

  // Makes a new table this rank's shard of the one that all ranks know by `number`.
  void add_table(std::int64_t number, const Table& table, std::optional<LookupTimes> times);
  void remove_table(std::int64_t number);

  // Throws std::invalid_argument if the request is not one that a Worker has made.
  std::string answer(std::string_view request);

  // `mode` is kPreview or kFind: only a step inserts.
  RowRequests request_rows(std::int64_t table, IntView keys, LookupMode mode) const;

  // A message for each rank, with the summed gradients and the counts of its keys.
  std::vector<std::string> split_gradient(std::int64_t table, IntView keys,
                                          MatrixView<const float> gradient) const;
  // Takes the message of each rank, empty if it has no gradient. Inserts the keys, and leaves their
  // gradients pending for the next step.
  void add_gradients(std::int64_t table, std::span<const std::string_view> messages) const;

  // `parts` are rounds of one string for each rank, of any size. `activity` completes "worker 1
  // ...", as in "is in a step"; it must be the same on all ranks.
  Requests post(std::string_view channel, std::string_view activity,
                std::span<const std::string_view> parts);
  // Waits a moment. Returns one round of requests, with a ping for each rank that is missing.
  Requests wait(std::string_view channel);
  // What each rank has posted for this one, laid out as `parts`.
  std::vector<std::string> collect(std::string_view channel);

  // Ends the job: this call, and every later one that needs another rank or answers one, throws
  // std::logic_error with the first cause. A timeout does so too, as do ranks that disagree.
  [[noreturn]] void fail_job(std::string_view cause);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keyrow::shard
