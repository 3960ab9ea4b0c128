// Eviction by the clock. A table's own ages count steps, so the time of each key's last lookup is
// kept in a second table, which is sharded, saved and loaded like any other.
#pragma once

#include <cstddef>

#include "keyrow/table.h"

namespace keyrow {

// A handle, like Table. Times are those of the system's clock, so they hold across restarts.
class LookupTimes {
 public:
  static constexpr std::size_t kDim = 2;

  // `times` is a float32 table of kDim columns, for this use alone.
  LookupTimes(Table table, Table times);

  // Notes the present time for those of `keys` that have a row.
  void note_lookup(IntView keys) const;
  // Notes it for all of `keys`, which a step is about to insert or to count.
  void note_gradient(IntView keys) const;
  // Notes it for every row that has no time, such as one that was set or loaded.
  void note_new_rows() const;

  // Erases the rows and admission counts of the keys whose time is more than `seconds` ago.
  void erase_older_than(double seconds) const;

 private:
  Table table_;
  Table times_;
};

}  // namespace keyrow
