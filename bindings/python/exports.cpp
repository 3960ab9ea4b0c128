// Writing exports, and reading their tables.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "keyrow/serve/export_writer.h"
#include "keyrow/serve/follower.h"
#include "lookup.h"
#include "module.h"
#include "tensors.h"

namespace keyrow::bindings {
namespace {

// A table's name, dtype, pooling and number of exact columns.
using SpecTuple = std::tuple<std::string, std::string, Pooling, std::size_t>;
// It keeps its version mapped.
struct HeldTable {
  std::shared_ptr<const serve::Export> version;
  const serve::ExportedTable* table;
};

serve::TableSpec spec_from(const SpecTuple& parts, std::size_t dim, std::optional<Key> padding) {
  const auto& [name, dtype, pooling, exact_columns] = parts;
  return {name, dim, serve::row_format_named(dtype), padding, pooling, exact_columns};
}

void bind_export_writer(nb::module_& module) {
  [[maybe_unused]] const nb::class_<serve::TableSource> source(module, "TableSource");
  module.def("table_source", [](const SpecTuple& spec, const Table& table) {
    serve::TableSource result = serve::source_of(table);
    result.spec = spec_from(spec, result.spec.dim, result.spec.padding_idx);
    return result;
  });
  module.def(
      "array_source",
      [](const SpecTuple& spec, std::optional<Key> padding, const Array& keys, const Array& rows) {
        const auto matrix = matrix_of<const float>({"export", "rows"}, rows);
        return serve::source_of(spec_from(spec, matrix.columns, padding),
                                span_of<const Key>({"export", "keys"}, keys), matrix);
      },
      nb::arg("spec"), nb::arg("padding_idx").none(), nb::arg("keys"), nb::arg("rows"),
      nb::keep_alive<0, 3>(), nb::keep_alive<0, 4>());
  module.def(
      "write_export",
      [](const std::filesystem::path& path, const std::vector<serve::TableSource>& tables,
         const HostArrays& arrays, const std::string& metadata) {
        const serve::ExportResult result =
            serve::write_export(path, tables, tensors_of(arrays), metadata);
        return std::tuple(result.id, result.bytes, result.bytes_written);
      },
      ReleaseGil());
}

void bind_exported_table(nb::module_& module) {
  nb::class_<HeldTable>(module, "ExportedTable")
      .def_prop_ro("dim", [](const HeldTable& self) { return self.table->dim(); })
      .def_prop_ro("rows", [](const HeldTable& self) { return self.table->size(); })
      .def_prop_ro("dtype",
                   [](const HeldTable& self) {
                     return std::string(serve::name_of(self.table->spec().format));
                   })
      .def_prop_ro("exact_columns",
                   [](const HeldTable& self) { return self.table->spec().exact_columns; })
      .def("keys",
           [](const HeldTable& self) { return numpy_of([&] { return self.table->keys(); }); })
      .def(
          "contains",
          [](const HeldTable& self, const Array& keys, const MutableArray& found) {
            self.table->contains(ints({"contains", "keys"}, keys),
                                 span_of<bool>({"contains", "the result"}, found));
          },
          ReleaseGil());

  // Table i reads input i. Without `pooling`, each has its own.
  module.def(
      "lookup_exported",
      [](const std::vector<const HeldTable*>& tables, std::optional<Pooling> pooling,
         const Batch& batch, const MutableArray& output) {
        std::vector<serve::ExportedFeature> features;
        features.reserve(tables.size());
        for (const HeldTable* held : tables) {
          features.push_back(
              {held->table, features.size(), pooling.value_or(held->table->spec().pooling)});
        }
        serve::lookup(features, view_of(batch), matrix_of<float>({"lookup", "the output"}, output));
      },
      nb::arg("tables"), nb::arg("pooling").none(), nb::arg("batch"), nb::arg("output"),
      ReleaseGil());
}

}  // namespace

void bind_exports(nb::module_& module) {
  bind_export_writer(module);
  bind_exported_table(module);

  nb::class_<serve::Export>(module, "Export")
      .def(nb::new_([](const std::filesystem::path& path) {
        const nb::gil_scoped_release release;
        return std::const_pointer_cast<serve::Export>(serve::Export::open(path));
      }))
      .def_prop_ro("id", &serve::Export::id)
      .def_prop_ro("metadata", &serve::Export::metadata)
      .def_prop_ro("bytes", &serve::Export::bytes)
      .def_prop_ro("names",
                   [](const serve::Export& self) {
                     std::vector<std::string> names;
                     for (const serve::ExportedTable& table : self.tables())
                       names.push_back(table.name());
                     return names;
                   })
      .def("find",
           [](const std::shared_ptr<const serve::Export>& self, const std::string& name) {
             const serve::ExportedTable* table = self->find(name);
             return table ? std::optional(HeldTable{self, table}) : std::nullopt;
           })
      .def("verify", &serve::Export::verify, ReleaseGil());

  nb::class_<serve::Tables>(module, "Tables")
      .def(nb::init<const std::filesystem::path&, bool>(), ReleaseGil())
      .def("current", [](const serve::Tables& self) { return self.current(); })
      .def(
          "refresh", [](serve::Tables& self) { return self.refresh(); }, ReleaseGil());
}

}  // namespace keyrow::bindings
