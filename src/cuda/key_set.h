// A set of keys in GPU memory, each with a number, and the host's bound on its size.
//
// The host does not learn at once how many keys a call has added. It counts all that the call might
// add (`promised_`), until a kernel writes the true number to host memory (`mirror_`).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cuda/array.h"
#include "cuda/victim_lists.h"

namespace keyrow::gpu {

// An array with an item for each member's number.
struct Column {
  Array* array;
  std::size_t item_bytes;
};

enum class Headroom : std::uint8_t { kNone, kForNextCall };

class KeySet {
 public:
  KeySet(const Call& call, bool keeps_usage);
  KeySet(const KeySet&) = delete;
  KeySet& operator=(const KeySet&) = delete;
  ~KeySet();

  // Valid until the next reserve().
  SetView view() const;
  std::size_t capacity() const { return capacity_; }
  std::size_t bytes() const;

  // At least the size, once all queued work is done.
  std::size_t size_bound() const;

  // Makes room for `count` more members, here and in the two `columns` if given. A ReportCounters
  // or read_counters() must follow the kernels that add them.
  void reserve(const Call& call, std::size_t count, Headroom headroom,
               std::span<const Column> columns = {});

  // See Store::track.
  void track(const Call& call, std::size_t log_size);

  // Waits for the GPU, and makes the bound exact.
  Counters read_counters(const Call& call) const;

  // As of the latest report or read_counters().
  std::uint64_t known_skipped_updates() const;

  VictimLists victims;  // It must be reset if a count or a last use falls.
  std::uint64_t epoch = 1;
  std::uint64_t clock = std::uint64_t{1} << 63;  // High, so that subtracting an age cannot wrap.

 private:
  std::uint64_t insert_bound() const;
  bool has_slots_for(std::size_t count) const;
  void grow(const Call& call, std::size_t capacity, std::size_t slots,
            std::span<const Column> columns);

  Context& context_;
  bool keeps_usage_;
  std::uint64_t salt_;
  Array slots_;
  Array members_;
  Array usage_;
  Array saved_;
  Array removed_;
  std::size_t log_size_ = 0;
  Buffer<Counters> counters_;
  HostCounters* mirror_ = nullptr;
  std::size_t capacity_ = 0;
  std::size_t slot_count_ = 0;
  std::uint64_t promised_ = 0;
  std::uint64_t promised_before_ = 0;  // `promised_` before the latest reserve().
  std::uint64_t swept_ = 0;            // Removals whose tombstones are gone.
};

}  // namespace keyrow::gpu
