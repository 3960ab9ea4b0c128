// Finds the rows of many keys in the index.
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

// Writes the positions of kNoRow, and returns their number. There must be room for `count`.
KEYROW_INLINE std::size_t list_misses(const RowId* ids, std::size_t count,
                                      std::uint32_t* positions) {
  std::size_t misses = 0;
  std::size_t i = 0;
#ifdef __AVX512F__
  for (; i + 16 <= count; i += 16) {
    const __mmask16 mask = _mm512_cmpeq_epi32_mask(load<__m512i>(ids + i), __m512i{});
    const auto all = __builtin_bit_cast(__m512i, Lanes<16>::columns_from(i));
    store(positions + misses, _mm512_maskz_compress_epi32(mask, all));
    misses += __builtin_popcount(mask);
  }
#endif
  for (; i < count; ++i) {
    positions[misses] = static_cast<std::uint32_t>(i);
    misses += ids[i] == kNoRow ? 1 : 0;
  }
  return misses;
}

constexpr std::size_t kFindBlock = 4096;

// No branch depends on a key. The first round looks at each home line; the keys that may lie
// further on are listed, their next line is prefetched, and the next round does the same for them.
template <bool kGrowing>
std::size_t find_block(const IndexView index, const Key* keys, std::size_t count, RowId* ids) {
  const IndexLine* lines[kFindBlock];
  std::uint32_t open[kFindBlock];

  if constexpr (kGrowing) {
    for (std::size_t i = 0; i < count; ++i) lines[i] = index.home(keys[i]);
  } else {
    // The product of IndexView::home_in, in halves that vector units can multiply.
    const auto homes = static_cast<std::uint32_t>(index.parts[0].count);
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = index.hash(keys[i]);
      const std::uint64_t low = std::uint64_t{static_cast<std::uint32_t>(hash)} * homes;
      lines[i] = index.parts[0].lines + (((hash >> 32) * homes + (low >> 32)) >> 32);
    }
  }
  const auto look = [&](std::size_t i) KEYROW_INLINE_LAMBDA { ids[i] = match(*lines[i], keys[i]); };

  const std::size_t ahead = lesser(count, 2 * kLookAhead);
  for (std::size_t i = 0; i < ahead; ++i) prefetch_line(lines[i]);
  for (std::size_t i = ahead; i < count; ++i) {
    prefetch_line(lines[i]);
    look(i - ahead);
  }
  for (std::size_t i = count - ahead; i < count; ++i) look(i);
  std::size_t open_count = list_misses(ids, count, open);

  std::size_t misses = 0;
  while (open_count > 0) {
    std::size_t further = 0;
    for (std::size_t k = 0; k < open_count; ++k) {
      const std::uint32_t i = open[k];
      const std::size_t step = lines[i]->full() ? 1 : 0;
      prefetch_line(lines[i] += step);
      open[further] = i;
      further += step;
    }
    misses += open_count - further;
    for (std::size_t k = 0; k < further; ++k) look(open[k]);
    open_count = 0;
    for (std::size_t k = 0; k < further; ++k) {
      const std::uint32_t i = open[open_count] = open[k];
      open_count += ids[i] == kNoRow ? 1 : 0;
    }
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
