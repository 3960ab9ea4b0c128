#include "table/journal.h"

#include <algorithm>
#include <bit>

namespace keyrow {

std::mutex& Journal::mutex() {
  static std::mutex instance;
  return instance;
}

void Journal::update_tracking(Store& store, bool may_restart_log) noexcept {
  if (log_size_ > 0 && !may_restart_log) return;
  try {
    // The log need not be longer than the table: after that many removals, a full save is no
    // larger.
    const std::size_t wanted = std::max<std::size_t>(store.stats().rows, 1 << 16);
    if (wanted < 2 * log_size_) return;
    log_start_ = store.track(wanted);
    log_size_ = wanted;
  } catch (const std::exception&) {  // The next save is then a full one.
  }
}

const Baseline* Journal::find(const std::string& id, const std::string& module,
                              const StoreTotals& now) const {
  for (const std::optional<Baseline>& baseline : baselines_) {
    if (!baseline || baseline->id != id || baseline->module != module) continue;
    const std::uint64_t then = baseline->totals.removals;
    const bool logged = then >= log_start_ && now.removals - then <= log_size_;
    return logged ? &*baseline : nullptr;
  }
  return nullptr;
}

void Journal::add(Store& store, Baseline baseline, const std::string& replaced) {
  if (log_size_ == 0) return;
  auto* place = std::find_if(baselines_.begin(), baselines_.end() - 1,
                             [&](const auto& old) { return !old || old->id == replaced; });
  place->reset();
  std::uint8_t taken = 0;
  for (const auto& other : baselines_) taken |= other ? other->bit : 0;
  baseline.bit = 1 << std::countr_one(taken);
  store.mark_saved(baseline.bit);
  *place = std::move(baseline);
  std::rotate(baselines_.begin(), place, place + 1);
}

std::size_t Journal::read_removed(const Store& store, std::uint64_t first, const StoreTotals& now,
                                  std::span<Key> buffer) const {
  const std::size_t count = std::min<std::size_t>(buffer.size(), now.removals - first);
  const std::size_t place = first % log_size_;
  const std::size_t before_end = std::min(count, log_size_ - place);
  store.read_removed(place, buffer.first(before_end));
  store.read_removed(0, buffer.subspan(before_end, count - before_end));
  return count;
}

}  // namespace keyrow
