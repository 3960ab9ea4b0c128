// Snapshots cross as tuples of flat arrays and numbers, in the order of their structs' fields.
#include "table/snapshot.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"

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

// Returns the view, and a capsule that owns its memory.
template <class... Sources>
auto take(const Sources&... sources) {
  std::unique_ptr<decltype(take_snapshot(sources...))> owned;
  {
    const nb::gil_scoped_release release;
    owned = std::make_unique<typename decltype(owned)::element_type>(take_snapshot(sources...));
  }
  const auto view = owned->view;
  return std::pair(view, capsule_of(std::move(owned)));
}

}  // namespace

void bind_snapshot(nb::module_& module) {
  module.def("table_snapshot", [](const Table& table) {
    const auto [view, owner] = take(table);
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
        const Snapshot snapshot = {
            .keys = imported<Key, Key>("keys", keys),
            .rows = imported<std::byte, std::uint8_t>("rows", rows),
            .usage = imported<KeyUsage, Key>("usage", usage),
            .waiting = imported<KeyUsage, Key>("waiting", waiting),
            .seed = seed,
            .counters = {.inserts = counters[0], .evictions = counters[1], .misses = counters[2]}};
        only_check ? check_snapshot(table, snapshot) : restore(table, snapshot);
      },
      ReleaseGil());

  module.def(
      "rows_over_limit",
      [](const Table& table) { return rows_over_limit(table.options(), table.size()); },
      ReleaseGil());

  module.def("state_snapshot", [](const Optimizer& optimizer, const Table& table) {
    const auto [view, owner] = take(optimizer, table);
    return nb::make_tuple(exported<Key>(view.keys, owner), exported<float>(view.values, owner),
                          view.steps);
  });
  module.def(
      "restore_state",
      [](const Optimizer& optimizer, const Table& table, const StateArrays& arrays, float initial,
         bool only_check) {
        const auto& [keys, values, steps] = arrays;
        const StateSnapshot snapshot = {imported<Key, Key>("keys", keys),
                                        imported<float, float>("state", values), steps};
        only_check ? check_snapshot(optimizer, table, snapshot)
                   : restore(optimizer, table, snapshot, initial);
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
