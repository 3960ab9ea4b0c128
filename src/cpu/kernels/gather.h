// Rows of a dense matrix, of any type, by their numbers.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

// `copy` moves one row; the first `fetched` bytes of each are prefetched.
//
// The caller's matrix may lie on small pages, and a prefetch that misses the TLB holds up those
// behind it. So the first lines of many rows are prefetched together, and their page walks overlap.
template <class Index, class Copy>
KEYROW_INLINE std::size_t gather_with(const GatherTask task, std::size_t fetched,
                                      const Copy& copy) {
  const auto* index = static_cast<const Index*>(task.index);
  const auto base = reinterpret_cast<std::uintptr_t>(task.matrix);
  const bool ragged = is_ragged(task.stride) || base % lesser(fetched, kCacheLine) != 0;
  constexpr std::size_t kTogether = 64;
  const std::size_t ahead = lesser(kTogether, 1 + 4096 / fetched);
  // These numbers are not yet checked, but a prefetch cannot fault.
  const auto offset = [&](std::size_t i) KEYROW_INLINE_LAMBDA {
    return static_cast<std::size_t>(index[lesser(i, task.end - 1)]) * task.stride;
  };
  for (std::size_t first = task.begin; first < task.end; first += kTogether) {
    const std::size_t end = lesser(first + kTogether, task.end);
    for (std::size_t i = first; i < end; ++i) {
      prefetch_past(task.matrix, offset(i + ahead), 1, false);
    }
    for (std::size_t i = first; i < end; ++i) {
      prefetch_past(task.matrix, offset(i + ahead), fetched, ragged);
      const auto row = static_cast<std::size_t>(index[i]);
      if (row >= task.rows) return i;
      copy(task.output + i * task.row_bytes, task.matrix + row * task.stride);
    }
  }
  return task.end;
}

template <class Index, std::size_t kBytes = 32>
std::size_t gather_as(const GatherTask& task) {
  const std::size_t bytes = task.row_bytes;
  if (bytes == kBytes) {
    return gather_with<Index>(task, kBytes, [](char* to, const char* from) KEYROW_INLINE_LAMBDA {
      __builtin_memcpy(to, from, kBytes);
    });
  }
  if constexpr (kBytes > 1) {
    return gather_as<Index, kBytes / 2>(task);
  } else {
    const std::size_t fetched = lesser(bytes, 1024);  // The hardware prefetches the rest.
    if (bytes % kCacheLine != 0) {
      return gather_with<Index>(task, fetched,
                                [=](char* to, const char* from)
                                    KEYROW_INLINE_LAMBDA { __builtin_memcpy(to, from, bytes); });
    }
    using L = Lanes<kLanes>;
    const bool streaming =
        task.streaming && reinterpret_cast<std::uintptr_t>(task.output) % kCacheLine == 0;
    return gather_with<Index>(task, fetched, [=](char* to, const char* from) KEYROW_INLINE_LAMBDA {
      for (std::size_t at = 0; at < bytes; at += sizeof(L::F)) {
        const auto value = load<L::F>(from + at);
        streaming ? L::stream(reinterpret_cast<float*>(to + at), value) : store(to + at, value);
      }
    });
  }
}

inline std::size_t gather(const GatherTask& task) {
  const std::size_t stop =
      task.wide_index ? gather_as<std::int64_t>(task) : gather_as<std::int32_t>(task);
  finish_streaming();
  return stop;
}

inline void clear(char* data, std::size_t bytes) {
  using L = Lanes<kLanes>;
  const std::size_t lead = lesser(bytes, -reinterpret_cast<std::uintptr_t>(data) % kCacheLine);
  __builtin_memset(data, 0, lead);
  std::size_t at = lead;
  for (; at + sizeof(L::F) <= bytes; at += sizeof(L::F)) {
    L::stream(reinterpret_cast<float*>(data + at), L::F{});
  }
  __builtin_memset(data + at, 0, bytes - at);
  finish_streaming();
}

}  // namespace keyrow::cpu::KEYROW_ISA
