#include "shard/mailbox.h"

#include <algorithm>
#include <sstream>

namespace keyrow::shard {
namespace {

// A wait holds one of the caller's threads, which another exchange may need in order to start. So
// waits are short at first, and grow as the exchange goes on, to keep the pings few.
constexpr std::chrono::duration<double> kShortestWait{0.005};
constexpr std::chrono::duration<double> kLongestWait{0.2};

}  // namespace

const Mailbox::Message* Mailbox::Channel::next_from(std::size_t rank) const {
  const std::deque<Message>& queue = queues[rank];
  return !queue.empty() && queue[0].bytes.size() == queue[0].size ? &queue.front() : nullptr;
}

template <class... Parts>
void Mailbox::end_job(const Parts&... cause) {
  std::ostringstream text;
  (text << ... << cause);
  if (!failure_) failure_ = report_.value_or(text.str());
  changed_.notify_all();
  fail<std::logic_error>("workers", *failure_);
}

void Mailbox::throw_if_failed() const {
  if (const auto& cause = failure_ ? failure_ : report_) fail<std::logic_error>("workers", *cause);
}

void Mailbox::check_job() const {
  const std::scoped_lock lock(mutex_);
  throw_if_failed();
}

void Mailbox::fail_job(std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  // A rank that has found this one in another call stops answering. That is the cause to report.
  for (const auto& [name, channel] : channels_) {
    if (channel.exchange) missing_ranks(name);
  }
  end_job(cause);
}

Mailbox::Channel& Mailbox::channel_named(std::string_view name) {
  Channel& channel = channels_[std::string(name)];
  channel.queues.resize(ranks_);
  return channel;
}

Mailbox::Channel& Mailbox::posted_channel(std::string_view name) {
  if (failure_) throw_if_failed();
  Channel& channel = channel_named(name);
  if (!channel.exchange) fail<std::logic_error>("workers", "no exchange has been posted");
  return channel;
}

// Ends the job if a rank is found in another call than this one.
std::vector<std::size_t> Mailbox::missing_ranks(std::string_view name) {
  const Channel& channel = posted_channel(name);
  const std::string& activity = channel.next_from(rank_)->activity;
  const bool exclusive = name == Worker::kExclusiveChannel;
  std::vector<std::size_t> missing;
  for (std::size_t r = 0; r < ranks_; ++r) {
    const Message* theirs = channel.next_from(r);
    if (theirs == nullptr) missing.push_back(r);
    for (const auto& [other_name, other] : channels_) {
      if (theirs == nullptr && (other_name == Worker::kExclusiveChannel) != exclusive)
        theirs = other.next_from(r);
    }
    if (theirs != nullptr && theirs->activity != activity) {
      end_job("worker ", r, " ", theirs->activity, ", while worker ", rank_, " ", activity,
              ". All workers must make the same steps, saves and loads, with empty batches if "
              "need be");
    }
  }
  if (!missing.empty()) throw_if_failed();
  return missing;
}

Requests Mailbox::post(std::string_view name, std::string_view activity,
                       std::span<const std::string_view> parts) {
  if (parts.size() % ranks_ != 0)
    fail("workers", "there are ", parts.size(), " messages for ", ranks_, " workers");
  Requests requests(ranks_);
  std::string kept;
  for (std::size_t r = 0; r < ranks_; ++r) {
    WireWriter writer;
    for (std::size_t p = r; p < parts.size(); p += ranks_) writer.text(parts[p]);
    if (r == rank_) {
      kept = writer.take();
      continue;
    }
    const std::string message = writer.take();
    for (std::size_t first = 0, at = r; first == 0 || first < message.size();
         first += kMaxPieceBytes, at += ranks_) {
      if (at >= requests.size()) requests.resize(requests.size() + ranks_);
      writer = {};
      writer.word(RequestKind::kPiece).word(rank_).text(name).text(activity).word(message.size());
      requests[at] = writer.text(std::string_view(message).substr(first, kMaxPieceBytes)).take();
    }
  }

  const std::scoped_lock lock(mutex_);
  throw_if_failed();
  Channel& channel = channel_named(name);
  if (channel.exchange) {
    end_job("worker ", rank_, " ", activity,
            " before the last one is over: that one runs at the same time, or its run has failed "
            "halfway");
  }
  channel.queues[rank_].push_back({std::string(activity), kept.size(), std::move(kept)});
  channel.exchange = {Clock::now(), parts.size()};
  return requests;
}

void Mailbox::receive(WireReader piece) {
  const std::uint64_t sender = piece.word();
  const std::string_view name = piece.text();
  const std::string_view activity = piece.text();
  const std::uint64_t size = piece.word();
  const std::string_view bytes = piece.text();
  WireReader::require(sender < ranks_ && sender != rank_ && bytes.size() <= size);

  const std::scoped_lock lock(mutex_);
  if (name == Worker::kFailureChannel) {
    if (!report_) report_ = "worker " + std::to_string(sender) + " " + std::string(activity);
    changed_.notify_all();
    return;
  }
  std::deque<Message>& queue = channel_named(name).queues[sender];
  if (queue.empty() || queue.back().bytes.size() == queue.back().size)
    queue.push_back({std::string(activity), size, {}});
  Message& message = queue.back();
  WireReader::require(bytes.size() <= message.size - message.bytes.size());
  message.bytes += bytes;
  changed_.notify_all();
}

Requests Mailbox::wait(std::string_view name) {
  std::unique_lock lock(mutex_);
  const Channel& channel = posted_channel(name);
  const std::chrono::duration<double> waited = Clock::now() - channel.exchange->start;
  std::vector<std::size_t> missing;
  changed_.wait_for(lock, std::clamp(waited / 4, kShortestWait, kLongestWait), [&] {
    missing = missing_ranks(name);
    return missing.empty();
  });
  if (!missing.empty() && waited > timeout_) {
    end_job("worker ", rank_, " ", channel.next_from(rank_)->activity, ", and worker ", missing[0],
            " has not joined it within the timeout of ", timeout_.count(), " s");
  }
  Requests pings(ranks_);
  for (const std::size_t r : missing) pings[r] = WireWriter().word(RequestKind::kPing).take();
  return pings;
}

std::vector<std::string> Mailbox::collect(std::string_view name) {
  std::vector<std::string> messages;
  std::vector<std::string> parts;
  {
    const std::scoped_lock lock(mutex_);
    if (!missing_ranks(name).empty()) fail<std::logic_error>("workers", "a message is missing");
    Channel& channel = posted_channel(name);
    for (std::deque<Message>& queue : channel.queues) {
      messages.push_back(std::move(queue[0].bytes));
      queue.pop_front();
    }
    parts.resize(channel.exchange->parts);
    channel.exchange.reset();
  }
  for (std::size_t r = 0; r < ranks_; ++r) {
    WireReader reader(messages[r]);
    for (std::size_t p = r; p < parts.size(); p += ranks_) parts[p] = reader.text();
    WireReader::require(reader.at_end());
  }
  return parts;
}

}  // namespace keyrow::shard
