// Keys to rows.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

// The row of `key` in this line, or kNoRow. A match with an empty slot also gives kNoRow.
KEYROW_INLINE RowId match(const IndexLine& line, Key key) {
  unsigned mask = 1U << kLineSlots;
#if defined(__AVX512F__)
  mask |= _mm512_cmpeq_epi64_mask(load<__m512i>(&line), _mm512_set1_epi64(key));
#elif defined(__AVX2__)
  const __m256i wanted = _mm256_set1_epi64x(key);
  const auto* halves = reinterpret_cast<const __m256i*>(&line);
  mask |= _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(halves[0], wanted)));
  mask |= _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(halves[1], wanted))) << 4;
#else
  for (int slot = 0; slot < kLineSlots; ++slot) mask |= (line.keys[slot] == key ? 1U : 0U) << slot;
#endif
  return line.rows[__builtin_ctz(mask)];
}

constexpr std::size_t kFindBlock = 1024;

// No branch depends on a key. The first round looks at each home line; the keys that may lie
// further on are listed, their next line is prefetched, and the next round does the same for them.
template <bool kGrowing>
std::size_t find_block(const IndexView index, const Key* keys, std::size_t count, RowId* ids) {
  const IndexLine* lines[kFindBlock];
  std::uint16_t open[kFindBlock];
  std::size_t open_count = 0;

  const auto aim = [&](std::size_t i) KEYROW_INLINE_LAMBDA {
    lines[i] =
        kGrowing ? index.home(keys[i]) : IndexView::home_in(index.parts[0], index.hash(keys[i]));
    __builtin_prefetch(lines[i]);
  };
  const auto look = [&](std::size_t i) KEYROW_INLINE_LAMBDA {
    const RowId id = match(*lines[i], keys[i]);
    ids[i] = id;
    open[open_count] = static_cast<std::uint16_t>(i);
    open_count += id == kNoRow ? 1 : 0;
  };

  const std::size_t ahead = lesser(count, 2 * kLookAhead);
  for (std::size_t i = 0; i < ahead; ++i) aim(i);
  for (std::size_t i = ahead; i < count; ++i) {
    aim(i);
    look(i - ahead);
  }
  for (std::size_t i = count - ahead; i < count; ++i) look(i);

  std::size_t misses = 0;
  while (open_count > 0) {
    std::size_t further = 0;
    for (std::size_t k = 0; k < open_count; ++k) {
      const std::uint16_t i = open[k];
      const std::size_t step = lines[i]->full() ? 1 : 0;
      __builtin_prefetch(lines[i] += step);
      open[further] = i;
      further += step;
    }
    misses += open_count - further;
    open_count = 0;
    for (std::size_t k = 0; k < further; ++k) look(open[k]);
  }
  return misses;
}

inline std::size_t find(const IndexView& index, const Key* keys, std::size_t count, RowId* ids) {
  std::size_t misses = 0;
  for (std::size_t at = 0; at < count; at += kFindBlock) {
    misses += (index.frontier != 0
                   ? find_block<true>
                   : find_block<false>)(index, keys + at, lesser(kFindBlock, count - at), ids + at);
  }
  return misses;
}

}  // namespace keyrow::cpu::KEYROW_ISA
