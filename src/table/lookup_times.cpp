#include "keyrow/frontend/lookup_times.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "base/error.h"

namespace keyrow {
namespace {

// A time is kept as whole multiples of this many seconds and the rest. Two floats then hold it to
// under a millisecond.
constexpr double kTimeUnit = 4096;
constexpr std::size_t kTimesAtOnce = 1 << 16;

double seconds_since_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::vector<Key> keys_by_presence(const Table& table, IntView keys, bool present) {
  const auto found = std::make_unique<bool[]>(keys.size());
  table.contains(keys, {found.get(), keys.size()});
  std::vector<Key> chosen;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (found[i] == present) chosen.push_back(keys[i]);
  }
  return chosen;
}

}  // namespace

LookupTimes::LookupTimes(Table table, Table times)
    : table_(std::move(table)), times_(std::move(times)) {
  if (times_.dim() != kDim || times_.options().dtype != RowType::kFloat32)
    fail("table", "the table of lookup times must have ", kDim, " float32 columns");
}

void LookupTimes::note_lookup(IntView keys) const {
  note_gradient(keys_by_presence(table_, keys, true));
}

void LookupTimes::note_gradient(IntView keys) const {
  const double now = seconds_since_epoch();
  std::vector<float> rows(keys.size() * kDim, static_cast<float>(std::floor(now / kTimeUnit)));
  const auto rest = static_cast<float>(std::fmod(now, kTimeUnit));
  for (std::size_t i = 0; i < keys.size(); ++i) rows[i * kDim + 1] = rest;
  Table(times_).set(keys, {rows.data(), keys.size(), kDim});
}

void LookupTimes::note_new_rows() const {
  note_gradient(keys_by_presence(times_, table_.keys(), false));
}

void LookupTimes::erase_older_than(double seconds) const {
  const double oldest = seconds_since_epoch() - seconds;
  const std::vector<Key> keys = times_.keys();
  std::vector<float> rows(kTimesAtOnce * kDim);
  std::vector<Key> cold;
  for (std::size_t first = 0; first < keys.size(); first += kTimesAtOnce) {
    const std::size_t count = std::min(kTimesAtOnce, keys.size() - first);
    times_.get({keys.data() + first, count}, {rows.data(), count, kDim});
    cold.clear();
    for (std::size_t i = 0; i < count; ++i) {
      if (rows[i * kDim] * kTimeUnit + rows[i * kDim + 1] < oldest) cold.push_back(keys[first + i]);
    }
    Table(table_).erase(cold);
    Table(times_).erase(cold);
  }
}

}  // namespace keyrow
