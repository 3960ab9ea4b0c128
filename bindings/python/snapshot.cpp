// Snapshots cross as tuples of flat arrays and numbers, as _core.pyi describes them.
#include "keyrow/snapshot.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

using Counters = std::array<std::uint64_t, 3>;
using Arrays = std::tuple<Array, Array, Array, Array, std::uint64_t, Counters>;
using StateArrays = std::tuple<Array, Array, std::uint64_t>;

template <class Element, class T>
nb::ndarray<nb::numpy, Element> exported(std::span<const T> items, nb::handle owner) {
  return {const_cast<T*>(items.data()), {items.size_bytes() / sizeof(Element)}, owner};
}

template <class T, class Element>
std::span<const T> imported(const char* name, const Array& array) {
  const std::span<const Element> elements = span_of<const Element>({"load", name}, array);
  return {reinterpret_cast<const T*>(elements.data()), elements.size_bytes() / sizeof(T)};
}

// Calls `take` without the GIL. Returns the snapshot, and a capsule that owns its memory.
template <class Take>
auto with_capsule(const Take& take) {
  decltype(take()) snapshot;
  {
    const nb::gil_scoped_release release;
    snapshot = take();
  }
  return std::pair(snapshot, capsule_of(std::make_unique<decltype(snapshot)>(snapshot)));
}

}  // namespace

void bind_snapshot(nb::module_& module) {
  module.def("table_snapshot", [](const Table& table) {
    const auto [view, owner] = with_capsule([&] { return take_snapshot(table); });
    const TableStats& counters = view.counters;
    return nb::make_tuple(exported<Key>(view.keys, owner), exported<std::uint8_t>(view.rows, owner),
                          exported<Key>(view.usage, owner), exported<Key>(view.waiting, owner),
                          view.seed,
                          Counters{counters.inserts, counters.evictions, counters.misses});
  });
  module.def(
      "restore_table",
      [](const Table& table, const Arrays& arrays, bool only_check) {
        const auto& [keys, rows, usage, waiting, seed, counters] = arrays;
        const TableSnapshot snapshot = {
            .keys = imported<Key, Key>("keys", keys),
            .dtype = table.options().dtype,
            .rows = imported<std::byte, std::uint8_t>("rows", rows),
            .usage = imported<KeyUsage, Key>("usage", usage),
            .waiting = imported<KeyUsage, Key>("waiting", waiting),
            .seed = seed,
            .counters = {.inserts = counters[0], .evictions = counters[1], .misses = counters[2]}};
        only_check ? check_snapshot(table, snapshot) : restore(table, snapshot);
      },
      ReleaseGil());

  module.def(
      "rows_over_limit", [](const Table& table) { return rows_over_limit(table); }, ReleaseGil());

  module.def("state_snapshot", [](const Optimizer& optimizer, const Table& table) {
    const auto [view, owner] =
        with_capsule([&] { return take_optimizer_snapshot(table, optimizer); });
    return nb::make_tuple(exported<Key>(view.keys, owner), exported<float>(view.values, owner),
                          view.steps);
  });
  module.def(
      "restore_state",
      [](const Optimizer& optimizer, const Table& table, const StateArrays& arrays, float initial,
         bool only_check) {
        const auto& [keys, values, steps] = arrays;
        const OptimizerSnapshot snapshot = {imported<Key, Key>("keys", keys),
                                            imported<float, float>("state", values), steps,
                                            initial};
        only_check ? check_snapshot(table, optimizer, snapshot)
                   : restore(table, optimizer, snapshot);
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
