#include "keyrow/table.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

void bind_options(nb::module_& module) {
  nb::enum_<RowType>(module, "RowType")
      .value("FLOAT32", RowType::kFloat32)
      .value("FLOAT16", RowType::kFloat16)
      .value("BFLOAT16", RowType::kBFloat16);
  nb::enum_<Eviction>(module, "Eviction").value("LRU", Eviction::kLru).value("LFU", Eviction::kLfu);
  nb::class_<Uniform>(module, "Uniform").def(nb::init<double, double>());
  nb::class_<Normal>(module, "Normal").def(nb::init<double, double>());
  nb::class_<TruncatedNormal>(module, "TruncatedNormal").def(nb::init<double, double>());
  nb::class_<Constant>(module, "Constant").def(nb::init<double>());
  nb::class_<TableOptions>(module, "TableOptions")
      .def(nb::init<>())
      .def_rw("name", &TableOptions::name)
      .def_rw("dim", &TableOptions::dim)
      .def_rw("dtype", &TableOptions::dtype)
      .def_rw("init", &TableOptions::init)
      .def_rw("seed", &TableOptions::seed)
      .def_rw("padding_idx", &TableOptions::padding_idx, nb::arg("value").none())
      .def_rw("min_count", &TableOptions::min_count)
      .def_rw("max_rows", &TableOptions::max_rows, nb::arg("value").none())
      .def_rw("eviction", &TableOptions::eviction)
      .def_rw("ttl_steps", &TableOptions::ttl_steps, nb::arg("value").none())
      .def("validate", [](const TableOptions& options) { validate(options); });
}

}  // namespace

void bind_table(nb::module_& module) {
  bind_options(module);
  nb::class_<TableStats>(module, "TableStats")
      .def_ro("rows", &TableStats::rows)
      .def_ro("bytes", &TableStats::bytes)
      .def_ro("inserts", &TableStats::inserts)
      .def_ro("evictions", &TableStats::evictions)
      .def_ro("misses", &TableStats::misses)
      .def_ro("skipped_updates", &TableStats::skipped_updates);
  nb::class_<Table>(module, "Table")
      .def(nb::init<const TableOptions&, Device>(), ReleaseGil())
      .def("move_to", &Table::move_to, ReleaseGil())
      .def("stats", &Table::stats, ReleaseGil())
      .def("frozen", &Table::frozen, ReleaseGil())
      .def("set_frozen", &Table::set_frozen, ReleaseGil())
      .def("keys", [](const Table& table) { return numpy_of([&] { return table.keys(); }); })
      .def(
          "contains",
          [](const Table& table, const Array& keys, const MutableArray& found) {
            table.contains(ints({"contains", "keys"}, keys),
                           span_of<bool>({"contains", "the result"}, found));
          },
          ReleaseGil())
      .def(
          "get",
          [](const Table& table, const Array& keys, const MutableArray& rows) {
            table.get(ints({"get", "keys"}, keys), matrix_of<float>({"get", "the result"}, rows));
          },
          ReleaseGil())
      .def(
          "set",
          [](Table& table, const Array& keys, const Array& rows) {
            table.set(ints({"set", "keys"}, keys), matrix_of<const float>({"set", "values"}, rows));
          },
          ReleaseGil())
      .def(
          "erase",
          [](Table& table, const Array& keys) {
            return table.erase(ints({"erase", "keys"}, keys));
          },
          ReleaseGil());
}

}  // namespace keyrow::bindings
