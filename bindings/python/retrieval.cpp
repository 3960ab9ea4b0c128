// Interactions, GraphRank and its ranker.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "arrow_cells.h"
#include "keyrow/retrieval/graphrank.h"
#include "module.h"
#include "ranking.h"
#include "tensors.h"

namespace keyrow::bindings {
namespace {

using retrieval::GraphRank;
using retrieval::Interactions;
using retrieval::PairTexts;
using retrieval::Side;

std::span<const Key> id_keys(const Array& array) {
  return span_of<const Key>({"rank", "keys"}, array);
}

std::span<const std::int32_t> id_numbers(const Array& array) {
  return span_of<const std::int32_t>({"rank", "numbers"}, array);
}

template <class T>
auto moved_to_numpy(std::vector<T>& values) {
  return numpy_of([&] { return std::move(values); });
}

void bind_interactions(nb::module_& module) {
  nb::enum_<Side>(module, "Side").value("USER", Side::kUser).value("ITEM", Side::kItem);
  nb::class_<Interactions>(module, "Interactions")
      .def(nb::init<>())
      .def(
          "__init__",
          [](Interactions* self, const Array& users, const Array& items, const Array& weights,
             const Array& times) {
            new (self) Interactions({id_keys(users), id_keys(items),
                                     span_of<const float>({"Interactions", "weights"}, weights),
                                     span_of<const double>({"Interactions", "times"}, times)});
          },
          ReleaseGil())
      .def("__len__", &Interactions::size)
      .def_prop_ro("user_count", [](const Interactions& self) { return self.users().size(); })
      .def("checksum", &Interactions::checksum, ReleaseGil())
      .def("merged", &Interactions::merged, ReleaseGil())
      .def(
          "split",
          [](const Interactions& self, std::uint64_t seed, const Interactions& known) {
            return self.split(seed, &known);
          },
          ReleaseGil());
  nb::class_<PairTexts>(module, "PairTexts")
      .def(nb::init<>())
      .def(
          "add",
          [](PairTexts& self, Side side, const Array& keys, const ArrowCells& texts) {
            (side == Side::kUser ? self.users : self.items).add(id_keys(keys), text_cells(texts));
          },
          ReleaseGil())
      .def(
          "update",
          [](PairTexts& self, const PairTexts& others) {
            self.users.add(others.users);
            self.items.add(others.items);
          },
          ReleaseGil());
}

// Returns the offsets, the items, the scores, which queries are known, and the searches.
template <auto kMethod>
nb::tuple ranked(const HeldRanker& self, const Array& keys, retrieval::RankOptions options) {
  retrieval::Rankings lists;
  {
    const nb::gil_scoped_release release;
    options.search = self.search.get();
    lists = (self.ranker.*kMethod)(id_keys(keys), options);
  }
  return nb::make_tuple(moved_to_numpy(lists.offsets), moved_to_numpy(lists.items),
                        moved_to_numpy(lists.scores), moved_to_numpy(lists.known), lists.searches);
}

void bind_ranker(nb::module_& module) {
  using retrieval::Method;
  using retrieval::Ranker;
  using retrieval::RankingQuality;
  using retrieval::RankOptions;
  nb::enum_<Method>(module, "Method")
      .value("MODEL", Method::kModel)
      .value("POPULARITY", Method::kPopularity)
      .value("VECTORS", Method::kVectors);
  nb::class_<RankOptions>(module, "RankOptions")
      .def(
          "__init__",
          [](RankOptions* self, std::size_t k, bool include_seen, Method method,
             float bias_factor) {
            new (self) RankOptions{k, include_seen, method, nullptr, bias_factor};
          },
          nb::arg("k"), nb::arg("include_seen") = false, nb::arg("method") = Method::kModel,
          nb::arg("bias_factor") = 1.0F);
  nb::class_<RankingQuality>(module, "RankingQuality")
      .def_ro("recall", &RankingQuality::recall)
      .def_ro("ndcg", &RankingQuality::ndcg)
      .def_ro("unknown_users", &RankingQuality::unknown_users)
      .def_ro("unreachable_pairs", &RankingQuality::unreachable_pairs);
  nb::class_<HeldRanker>(module, "Ranker")
      .def("count", [](const HeldRanker& self, Side side) { return self.ranker.count(side); })
      .def("keys",
           [](const HeldRanker& self, Side side, const Array& numbers) {
             return numpy_of([&] { return self.ranker.keys(side, id_numbers(numbers)); });
           })
      .def("texts",
           [](const HeldRanker& self, Side side, const Array& numbers) {
             data::TextBuilder texts;
             {
               const nb::gil_scoped_release release;
               texts = self.ranker.texts(side, id_numbers(numbers));
             }
             return nb::make_tuple(moved_to_numpy(texts.offsets),
                                   nb::bytes(texts.bytes.data(), texts.bytes.size()));
           })
      .def("recommend", &ranked<&Ranker::recommend>)
      .def("recommend_for", &ranked<&Ranker::recommend_for>)
      .def("similar", &ranked<&Ranker::similar>)
      .def(
          "evaluate",
          [](const HeldRanker& self, const Interactions& test, RankOptions options) {
            options.search = self.search.get();
            return self.ranker.evaluate(test, options);
          },
          ReleaseGil())
      .def_prop_ro("vector_dim", [](const HeldRanker& self) { return self.ranker.vector_dim(); })
      .def(
          "vectors",
          [](const HeldRanker& self, Side side, const Array& numbers, const MutableArray& rows) {
            self.ranker.vectors(side, id_numbers(numbers),
                                matrix_of<float>({"vectors", "the result"}, rows));
          },
          ReleaseGil())
      .def("tensors", [](const HeldRanker& self) { return arrays_of(self.ranker.tensors()); });
}

}  // namespace

void bind_retrieval(nb::module_& module) {
  bind_interactions(module);
  bind_ranker(module);
  module.attr("MAX_RETRIEVAL_DIM") = retrieval::kMaxDim;
  module.def("choose_dim", &retrieval::choose_dim, ReleaseGil());
  nb::class_<GraphRank>(module, "GraphRank")
      .def("__init__",
           [](GraphRank* self, std::size_t dim, std::uint64_t seed) {
             new (self) GraphRank({dim, seed});
           })
      .def(
          "start", [](GraphRank& self, const Interactions& pairs) { self.start(pairs); },
          ReleaseGil())
      .def("train_epoch", &GraphRank::train_epoch, ReleaseGil())
      .def("converged", &GraphRank::converged)
      .def("finish", &GraphRank::finish, ReleaseGil())
      .def("add", &GraphRank::add, ReleaseGil())
      .def("copy", &GraphRank::copy, ReleaseGil())
      .def("interactions", &GraphRank::interactions, ReleaseGil())
      .def("texts", &GraphRank::texts, ReleaseGil())
      .def("is_finished", &GraphRank::is_finished)
      .def("ranker", [](const GraphRank& self) { return HeldRanker{self.ranker()}; })
      .def("tables",
           [](const GraphRank& self) {
             nb::list tables;
             for (const CheckpointTable& each : self.tables())
               tables.append(
                   nb::make_tuple(each.module, each.table.options().name, Table(each.table)));
             return tables;
           })
      .def("state", [](const GraphRank& self) { return arrays_of(self.state()); })
      .def(
          "set_state",
          [](GraphRank& self, const HostArrays& arrays) { self.set_state(tensors_of(arrays)); },
          ReleaseGil());
}

}  // namespace keyrow::bindings
