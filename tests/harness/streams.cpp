// Devices, streams, events and copies.
#include <array>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "harness.h"
#include "queue.h"

namespace keyrow::harness {
namespace {

constexpr int kDevices = 2;
constexpr int kStreams = 4;

struct Queue {
  Work* first = nullptr;
  Work* last = nullptr;
  std::uint64_t pushed = 0;
  std::uint64_t done = 0;
};

// A point in a queue.
struct Mark {
  Queue* queue = nullptr;
  std::uint64_t count = 0;

  bool reached() const { return queue == nullptr || queue->done >= count; }
};

std::recursive_mutex mutex;
std::array<std::array<Queue, kStreams>, kDevices> queues;
std::array<char, kStreams> handles;
std::array<Mark, 64> events;
std::size_t event_count = 0;
Counts totals;
thread_local int device = -1;

Queue& queue_of(gpu::platform::Stream stream) {
  return queues.at(device).at(stream == nullptr ? 0 : static_cast<char*>(stream) - handles.data());
}

void run_until(Mark mark) {
  const std::lock_guard lock(mutex);
  while (!mark.reached()) {
    Work* work = mark.queue->first;
    work->run();
    mark.queue->first = work->next;
    ++mark.queue->done;
    work->~Work();
    std::free(work);
  }
}

}  // namespace

int current_device() { return device; }
void* stream(int number) { return &handles.at(number); }

Counts counts() {
  const std::lock_guard lock(mutex);
  return totals;
}

void count_launch(std::size_t bulk_bytes) {
  const std::lock_guard lock(mutex);
  ++totals.launches;
  totals.bulk_bytes += bulk_bytes;
}

void push(gpu::platform::Stream stream, Work* work) {
  const std::lock_guard lock(mutex);
  Queue& queue = queue_of(stream);
  (queue.first == nullptr ? queue.first : queue.last->next) = work;
  queue.last = work;
  ++queue.pushed;
}

}  // namespace keyrow::harness

namespace keyrow::gpu::platform {

using harness::Mark;

void check_device(int index) {
  if (index < harness::kDevices) return;
  fail<std::runtime_error>("device", "there is no cuda:", index, " among ", harness::kDevices,
                           " GPUs");
}

void* enter(int index) {
  const int previous = std::exchange(harness::device, index);
  return previous < 0 ? nullptr : &harness::queues.at(previous);
}

void leave(void* previous) noexcept {
  const auto* queues = static_cast<const decltype(harness::queues)::value_type*>(previous);
  harness::device = queues == nullptr ? -1 : static_cast<int>(queues - harness::queues.data());
}

Event create_event() { return &harness::events.at(harness::event_count++); }

void record(Event event, Stream stream) noexcept {
  const std::lock_guard lock(harness::mutex);
  harness::Queue& queue = harness::queue_of(stream);
  *static_cast<Mark*>(event) = {&queue, queue.pushed};
}

// Each question lets the GPU get one piece of work further.
bool has_happened(Event event) {
  const std::lock_guard lock(harness::mutex);
  const Mark mark = *static_cast<Mark*>(event);
  if (mark.reached()) return true;
  harness::run_until({mark.queue, mark.queue->done + 1});
  harness::totals.waits += mark.reached() ? 1 : 0;
  return false;
}

void order_after(Stream stream, Event event) {
  const std::lock_guard lock(harness::mutex);
  const Mark mark = *static_cast<Mark*>(event);
  if (mark.queue == &harness::queue_of(stream)) return;
  harness::enqueue(stream, [mark] { harness::run_until(mark); });
}

bool is_capturing(Stream /*stream*/) { return false; }

void wait(Stream stream) {
  const std::lock_guard lock(harness::mutex);
  harness::Queue& queue = harness::queue_of(stream);
  harness::run_until({&queue, queue.pushed});
  ++harness::totals.waits;
}

void wait_for_device() noexcept {
  for (int number = 0; number < harness::kStreams; ++number) wait(harness::stream(number));
}

void clear(Stream stream, void* data, std::size_t bytes) {
  harness::count_launch(bytes);
  harness::enqueue(stream, [=] { std::memset(data, 0, bytes); });
}

void copy(Stream stream, void* to, const void* from, std::size_t bytes) {
  const bool leaves = device_of(to) == kHost;
  const std::lock_guard lock(harness::mutex);
  ++harness::totals.copies;
  harness::totals.bytes_to_host += leaves ? bytes : 0;
  harness::totals.bulk_bytes += 2 * bytes;
  harness::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

void spread(Stream stream, void* to, std::size_t stride, const void* from, std::size_t bytes,
            std::size_t rows) {
  for (std::size_t r = 0; r < rows; ++r) {
    copy(stream, static_cast<char*>(to) + r * stride, static_cast<const char*>(from) + r * bytes,
         bytes);
  }
}

}  // namespace keyrow::gpu::platform
