#include "cpu/key_listing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/parallel.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kLineGrain = 1 << 14;
constexpr std::size_t kLinesAhead = 16;
constexpr int kMaxListers = 16;

// There is room for every slot. No branch depends on a slot, since none could be predicted.
std::size_t list_lines(std::span<const IndexLine> lines, Skipped skipped, Key* buffer) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (skipped.bits != 0 && i + kLinesAhead < lines.size()) {
      const IndexLine& coming = lines[i + kLinesAhead];
      for (int slot = 0; slot < kLineSlots; ++slot)
        prefetch_line(skipped.bytes + coming.rows[slot]);
    }
    for (int slot = 0; slot < kLineSlots; ++slot) {
      const RowId row = lines[i].rows[slot];
      const int marks = skipped.bits != 0 ? skipped.bytes[row] & skipped.bits : 0;
      buffer[count] = lines[i].keys[slot];
      count += (row != kNoRow ? 1 : 0) & (marks == 0 ? 1 : 0);
    }
  }
  return count;
}

// Each thread writes where its slots would lie, and the gaps are closed afterwards.
std::size_t list_in_parallel(std::span<const IndexLine> lines, Skipped skipped, Key* buffer) {
  const int threads = std::min(threads_for(lines.size(), kLineGrain), kMaxListers);
  const auto start = [&](std::size_t part) { return lines.size() * part / threads; };
  std::array<std::size_t, kMaxListers> counts = {};
  parallel_for(threads, threads, [&](std::size_t part, int /*worker*/) {
    counts[part] = list_lines(lines.subspan(start(part), start(part + 1) - start(part)), skipped,
                              buffer + start(part) * kLineSlots);
  });
  std::size_t count = counts[0];
  for (int part = 1; part < threads; ++part) {
    std::memmove(buffer + count, buffer + start(part) * kLineSlots, counts[part] * sizeof(Key));
    count += counts[part];
  }
  return count;
}

}  // namespace

std::size_t list_keys(const KeyIndex& index, Skipped skipped, std::uint64_t& cursor,
                      std::span<Key> buffer) {
  const auto [old, next] = index.lines();
  std::size_t count = 0;
  while (cursor < old.size() + next.size() && count + kLineSlots <= buffer.size()) {
    auto lines = cursor < old.size() ? old.subspan(cursor) : next.subspan(cursor - old.size());
    lines = lines.first(std::min(lines.size(), (buffer.size() - count) / kLineSlots));
    count += list_in_parallel(lines, skipped, buffer.data() + count);
    cursor += lines.size();
  }
  return count;
}

}  // namespace keyrow::cpu
