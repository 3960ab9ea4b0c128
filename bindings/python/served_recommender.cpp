// A served retrieval model, whose index is a Python object.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "keyrow/serve/recommender.h"
#include "module.h"
#include "ranking.h"

namespace keyrow::bindings {
namespace {

using serve::RecommenderVersion;

// It may be copied and dropped without the GIL.
std::shared_ptr<const nb::object> shared_object(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            const nb::gil_scoped_acquire acquire;
            delete held;
          }};
}

// The array must not outlive the call that it is passed to.
template <class T>
nb::object borrowed_array(T* data, std::initializer_list<std::size_t> shape) {
  return nb::ndarray<nb::numpy, T>(data, shape).cast(nb::rv_policy::reference);
}

// `load(bytes)` returns None, or a function `search(queries, items)`.
serve::IndexLoader index_loader(nb::object load) {
  return [load = shared_object(std::move(load))](
             std::span<const std::byte> bytes) -> retrieval::VectorSearch {
    const nb::gil_scoped_acquire acquire;
    nb::object found = (*load)(
        borrowed_array(reinterpret_cast<const std::uint8_t*>(bytes.data()), {bytes.size()}));
    if (found.is_none()) return {};
    return [search = shared_object(std::move(found))](MatrixView<const float> queries,
                                                      MatrixView<std::int64_t> items) {
      const nb::gil_scoped_acquire again;
      (*search)(borrowed_array(queries.data, {queries.rows, queries.columns}),
                borrowed_array(items.data, {items.rows, items.columns}));
    };
  };
}

}  // namespace

void bind_served_recommender(nb::module_& module) {
  module.def("is_recommender", &serve::is_recommender);
  nb::class_<RecommenderVersion>(module, "RecommenderVersion")
      .def_prop_ro("id", &RecommenderVersion::id)
      .def_prop_ro("metadata", &RecommenderVersion::metadata)
      .def("ranker", [](const std::shared_ptr<const RecommenderVersion>& self) {
        return HeldRanker{self->ranker(), {self, self->options(1).search}};
      });
  nb::class_<serve::Recommender>(module, "ServedRecommender")
      .def("__init__",
           [](serve::Recommender* self, const std::filesystem::path& path, bool verify,
              nb::callable load_index) {
             serve::IndexLoader loader = index_loader(std::move(load_index));
             const nb::gil_scoped_release release;
             new (self) serve::Recommender(path, verify, std::move(loader));
           })
      .def("current", [](const serve::Recommender& self) { return self.current(); })
      .def(
          "refresh", [](serve::Recommender& self) { return self.refresh(); }, ReleaseGil());
}

}  // namespace keyrow::bindings
