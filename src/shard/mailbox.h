// The exchanges of a Worker: cuts its messages into requests, and keeps those of the other ranks
// until all have come. keyrow/shard/worker.h has the contracts.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "keyrow/shard/worker.h"
#include "shard/wire.h"

namespace keyrow::shard {

class Mailbox {
 public:
  Mailbox(std::size_t rank, std::size_t ranks, double timeout)
      : rank_(rank), ranks_(ranks), timeout_(timeout) {}

  Requests post(std::string_view channel, std::string_view activity,
                std::span<const std::string_view> parts);
  void receive(WireReader piece);
  Requests wait(std::string_view channel);
  std::vector<std::string> collect(std::string_view channel);

  void check_job() const;
  [[noreturn]] void fail_job(std::string_view cause);

 private:
  using Clock = std::chrono::steady_clock;

  struct Message {
    std::string activity;
    std::uint64_t size;
    std::string bytes;  // Those that have come so far.
  };
  struct Exchange {
    Clock::time_point start;
    std::size_t parts;
  };
  struct Channel {
    // The first whole message of a rank, or null.
    const Message* next_from(std::size_t rank) const;

    std::vector<std::deque<Message>> queues;  // By sender.
    std::optional<Exchange> exchange;         // From post() to collect().
  };

  // These need the lock.
  Channel& channel_named(std::string_view name);
  Channel& posted_channel(std::string_view name);
  std::vector<std::size_t> missing_ranks(std::string_view name);
  void throw_if_failed() const;
  template <class... Parts>
  [[noreturn]] void end_job(const Parts&... cause);

  const std::size_t rank_;
  const std::size_t ranks_;
  const std::chrono::duration<double> timeout_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Channel, std::less<>> channels_;
  std::optional<std::string> failure_;
  // Another rank's own failure. An exchange that has all its messages can still be collected.
  std::optional<std::string> report_;
};

}  // namespace keyrow::shard
