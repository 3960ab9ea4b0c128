// The steps of a save and of a load. Python adds the dense tensors between them.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "keyrow/frontend/checkpoint_steps.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

using Entries = std::vector<std::tuple<Table, std::string, const Optimizer*, bool>>;
using TensorList = std::vector<std::tuple<std::string, std::string, std::vector<std::uint64_t>>>;

// Python closes it, and so unlocks the directory, without waiting for the garbage collector.
template <class T>
struct Closable {
  T* operator->() const {
    if (!open) throw std::logic_error("[checkpoint] it has been closed");
    return open.get();
  }

  std::unique_ptr<T> open;
};

std::vector<CheckpointTable> tables_from(const Entries& entries) {
  std::vector<CheckpointTable> tables;
  tables.reserve(entries.size());
  for (const auto& [table, module, optimizer, rows_hold_counts] : entries)
    tables.push_back({table, module, optimizer, rows_hold_counts});
  return tables;
}

void bind_saver(nb::module_& module) {
  using Self = Closable<CheckpointWriter>;
  nb::class_<Self>(module, "Saver")
      .def(
          "__init__",
          [](Self* self, const std::filesystem::path& path, int ranks) {
            new (self) Self{CheckpointWriter::start(path, ranks)};
          },
          ReleaseGil())
      .def(
          "__init__",
          [](Self* self, const std::filesystem::path& path, const std::string& id, int rank,
             int ranks) { new (self) Self{CheckpointWriter::join(path, id, rank, ranks)}; },
          ReleaseGil())
      .def("id", [](Self& self) { return self->id(); })
      .def(
          "begin_increment",
          [](Self& self, const Entries& entries, const std::set<std::string>& roles) {
            self->begin_increment(tables_from(entries), roles);
          },
          ReleaseGil())
      .def(
          "can_extend",
          [](Self& self, const Entries& entries) { return self->can_extend(tables_from(entries)); },
          ReleaseGil())
      .def(
          "hand_over", [](Self& self) { return self->hand_over(); }, ReleaseGil())
      .def(
          "merge", [](Self& self, const std::string& text) { self->merge(text); }, ReleaseGil())
      .def(
          "begin_file",
          [](Self& self, const std::string& role, const TensorList& given) {
            std::vector<TensorInfo> tensors;
            tensors.reserve(given.size());
            for (const auto& [name, dtype, shape] : given) tensors.push_back({name, dtype, shape});
            self->begin_file(role, tensors);
          },
          ReleaseGil())
      .def(
          "append",
          [](Self& self, const Array& array) {
            const auto bytes = span_of<const std::uint8_t>({"save", "bytes"}, array);
            self->append({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
          },
          ReleaseGil())
      .def(
          "end_file", [](Self& self) { self->end_file(); }, ReleaseGil())
      .def(
          "write_tables",
          [](Self& self, const Entries& entries, const std::vector<bool>& incremental) {
            self->write_tables(tables_from(entries), incremental);
          },
          ReleaseGil())
      .def(
          "commit", [](Self& self) { self->commit(); }, ReleaseGil())
      .def(
          "close", [](Self& self) { self.open.reset(); }, ReleaseGil());
}

void bind_loader(nb::module_& module) {
  using Self = Closable<CheckpointReader>;
  nb::class_<Self>(module, "Loader")
      .def(
          "__init__",
          [](Self* self, const std::filesystem::path& path) {
            new (self) Self{CheckpointReader::open(path)};
          },
          ReleaseGil())
      .def("id", [](Self& self) { return self->id(); })
      .def("manifest", [](Self& self) { return self->manifest_json(); })
      .def("path_of",
           [](Self& self, const std::string& role) {
             return std::filesystem::path(self->path_of(role));
           })
      .def(
          "tensors",
          [](Self& self, const std::string& role) -> std::optional<TensorList> {
            const auto infos = self->tensors(role);
            if (!infos) return std::nullopt;
            TensorList tensors;
            for (const TensorInfo& info : *infos)
              tensors.emplace_back(info.name, info.dtype, info.shape);
            return tensors;
          },
          ReleaseGil())
      .def(
          "read",
          [](Self& self, const std::string& role, std::size_t tensor, std::uint64_t offset,
             const MutableArray& array) {
            const auto bytes = span_of<std::uint8_t>({"load", "bytes"}, array);
            self->read(role, tensor, offset, {reinterpret_cast<char*>(bytes.data()), bytes.size()});
          },
          ReleaseGil())
      .def(
          "match",
          [](Self& self, const Entries& entries, bool strict) {
            const LoadResult result = self->match(tables_from(entries), strict);
            return std::pair(result.missing, result.unexpected);
          },
          ReleaseGil())
      .def(
          "verify_tables", [](Self& self) { self->verify_tables(); }, ReleaseGil())
      .def(
          "verify_all", [](Self& self) { self->verify_all(); }, ReleaseGil())
      .def(
          "apply", [](Self& self) { return self->apply(); }, ReleaseGil())
      .def(
          "abandon", [](Self& self) { self->abandon(); }, ReleaseGil())
      .def(
          "close", [](Self& self) { self.open.reset(); }, ReleaseGil());
}

}  // namespace

void bind_checkpoint(nb::module_& module) {
  bind_saver(module);
  bind_loader(module);
}

}  // namespace keyrow::bindings
