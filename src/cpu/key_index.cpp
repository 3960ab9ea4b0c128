#include "cpu/key_index.h"

#include <algorithm>
#include <atomic>
#include <random>

#include "base/memory_check.h"
#include "base/random.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kFirstLines = 32;

// An index of fewer lines fits a cache, so it spends memory on shorter searches and grows at once.
constexpr std::size_t kSmallLines = 16384;

// Load factors. A large index starts to grow at the first, and has finished by the second.
constexpr double kStartLoad = 0.72;
constexpr double kFinishLoad = 0.86;
constexpr double kSmallLoad = 0.5;
constexpr double kGrowth = 1.5;

std::size_t keys_at(double load, std::size_t lines) {
  return static_cast<std::size_t>(load * kLineSlots * static_cast<double>(lines));
}

std::size_t keys_before_growth(std::size_t lines) {
  return keys_at(lines < kSmallLines ? kSmallLoad : kStartLoad, lines);
}

// A search never wraps around: it runs on into a tail that could hold every key. Next to none of
// the tail is ever touched, so it costs address space only.
Region allocate_lines(std::size_t lines) {
  expect_memory(lines * sizeof(IndexLine));
  return Region(2 * lines * sizeof(IndexLine));
}

// A salt per index keeps chosen keys, or keys in another index's order, from clustering. No result
// depends on it.
std::uint64_t fresh_salt() {
  static const std::uint64_t kSeed = std::uint64_t{std::random_device()()} * 0x100000001;
  static std::atomic<std::uint64_t> count = 0;
  return derive(kSeed, count++);
}

int used_slots(const IndexLine& line) {
  int used = 0;
  for (int slot = 0; slot < kLineSlots; ++slot) used += line.rows[slot] != kNoRow ? 1 : 0;
  return used;
}

void append(IndexLine* line, Key key, RowId row) {
  while (line->full()) ++line;
  const int slot = used_slots(*line);
  line->keys[slot] = key;
  line->rows[slot] = row;
}

void remove_slot(IndexLine& line, int slot) {
  const int last = used_slots(line) - 1;
  line.keys[slot] = line.keys[last];
  line.rows[slot] = line.rows[last];
  line.rows[last] = kNoRow;
}

}  // namespace

KeyIndex::KeyIndex() : current_(allocate_lines(kFirstLines)) {
  view_.parts[0] = {current_.data<IndexLine>(), kFirstLines};
  view_.salt = fresh_salt();
}

std::size_t KeyIndex::bytes() const {
  return (view_.parts[0].count - swept_ + lines_in_use_of_next()) * sizeof(IndexLine);
}

std::size_t KeyIndex::lines_in_use_of_next() const {
  if (!growing()) return 0;
  return IndexView::home_in(view_.parts[1], view_.frontier) - view_.parts[1].lines + 1;
}

void KeyIndex::reserve(std::size_t count) {
  const std::size_t needed = size_ + count;
  if (growing()) {
    if (needed <= keys_before_growth(view_.parts[1].count)) return;
    sweep_to(view_.parts[0].count);
  }
  std::size_t lines = view_.parts[0].count;
  if (needed <= keys_before_growth(lines)) return;
  while (needed > keys_before_growth(lines)) {
    lines = lines < kSmallLines ? 2 * lines
                                : static_cast<std::size_t>(kGrowth * static_cast<double>(lines));
  }
  next_ = allocate_lines(lines);
  view_.parts[1] = {next_.data<IndexLine>(), lines};
}

void KeyIndex::prepare_inserts(std::size_t count) noexcept {
  if (!growing()) return;
  const std::size_t lines = view_.parts[0].count;
  const std::size_t start = keys_at(kStartLoad, lines);
  const std::size_t finish = keys_at(kFinishLoad, lines);
  const std::size_t needed = size_ + count;
  if (lines < kSmallLines || needed >= finish) {
    sweep_to(lines);
  } else if (needed > start) {
    const double progress =
        static_cast<double>(needed - start) / static_cast<double>(finish - start);
    sweep_to(static_cast<std::size_t>(progress * static_cast<double>(lines)));
  }
}

void KeyIndex::sweep_to(std::size_t end) noexcept {
  if (end <= swept_) return;
  const IndexView view = view_;
  const IndexView::Part& old = view.parts[0];
  // Stop only after a line that is not full: no key with an earlier home lies beyond it.
  std::size_t i = swept_;
  for (; i < end || old.lines[i - 1].full(); ++i) {
    const IndexLine& line = old.lines[i];
    for (int slot = 0; slot < kLineSlots && line.rows[slot] != kNoRow; ++slot) {
      const Key key = line.keys[slot];
      append(IndexView::home_in(view.parts[1], view.hash(key)), key, line.rows[slot]);
    }
    if ((i * sizeof(IndexLine)) % Region::kHugePage == 0) {
      current_.release_front(i * sizeof(IndexLine));
    }
  }
  if (i < old.count) {
    swept_ = i;
    view_.frontier =
        static_cast<std::uint64_t>(((__uint128_t{i} << 64) + old.count - 1) / old.count);
  } else {
    current_ = std::move(next_);
    view_ = {.parts = {view.parts[1], {}}, .frontier = 0, .salt = view.salt};
    swept_ = 0;
  }
}

RowId KeyIndex::erase(Key key) noexcept {
  IndexLine* hole = view_.home(key);
  int slot = 0;
  for (;; ++hole) {
    slot = static_cast<int>(std::find(hole->keys, hole->keys + kLineSlots, key) - hole->keys);
    if (hole->rows[slot] != kNoRow) break;
    if (!hole->full()) return kNoRow;
  }
  const RowId row = hole->rows[slot];
  --size_;
  bool chain_goes_on = hole->full();
  remove_slot(*hole, slot);

  // Keys that passed over this line while it was full must stay reachable: pull one back, and go on
  // with the hole that this leaves.
  for (IndexLine* line = hole + 1; chain_goes_on; ++line) {
    chain_goes_on = line->full();
    for (slot = 0; line->rows[slot] != kNoRow; ++slot) {
      if (view_.home(line->keys[slot]) > hole) continue;
      append(hole, line->keys[slot], line->rows[slot]);
      remove_slot(*line, slot);
      hole = line;
      break;
    }
  }
  return row;
}

}  // namespace keyrow::cpu
