#include "keyrow/countnet.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "examples.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

using NamedArrays = std::map<std::string, Array>;

Tensors state_from(const NamedArrays& arrays) {
  Tensors state;
  for (const auto& [name, array] : arrays) {
    const Argument argument = {"CountNet", name.c_str()};
    state[name] = array.dtype() == nb::dtype<double>()
                      ? tensor_of(span_of<const double>(argument, array), {array.size()})
                      : tensor_of(span_of<const float>(argument, array), {array.size()});
  }
  return state;
}

nb::dict state_arrays(const CountNet& model) {
  Tensors state;
  {
    const nb::gil_scoped_release release;
    state = model.state();
  }
  const auto copy = [](auto values) {
    return nb::cast(numpy_of([&] { return std::vector(values.begin(), values.end()); }));
  };
  nb::dict arrays;
  for (const auto& [name, tensor] : state) {
    arrays[name.c_str()] = tensor.dtype == DType::kFloat64 ? copy(tensor.values<double>())
                                                           : copy(tensor.values<float>());
  }
  return arrays;
}

// Each as (module, name, table, optimizer, rows_hold_counts). An optimizer keeps the model alive.
nb::list named_tables(nb::handle self) {
  nb::list tables;
  for (const auto& [table, module, optimizer, rows_hold_counts] :
       nb::cast<const CountNet&>(self).tables()) {
    tables.append(nb::make_tuple(module, table.options().name, Table(table),
                                 nb::cast(optimizer, nb::rv_policy::reference_internal, self),
                                 rows_hold_counts));
  }
  return tables;
}

void bind_recipe(nb::module_& module) {
  nb::enum_<VectorOptimizer>(module, "VectorOptimizer")
      .value("ROWWISE_ADAGRAD", VectorOptimizer::kRowwiseAdagrad)
      .value("ADAGRAD", VectorOptimizer::kAdagrad)
      .value("ADAM", VectorOptimizer::kAdam)
      .value("ADAMW", VectorOptimizer::kAdamW)
      .value("SGD", VectorOptimizer::kSgd)
      .value("FTRL", VectorOptimizer::kFtrl);
  nb::enum_<DenseOptimizer>(module, "DenseOptimizer")
      .value("ADAM", DenseOptimizer::kAdam)
      .value("SGD", DenseOptimizer::kSgd);
  nb::class_<ColumnNames>(module, "ColumnNames")
      .def(nb::init<std::vector<std::string>, std::vector<std::string>>());
  nb::class_<Recipe>(module, "Recipe")
      .def(nb::init<>())
      .def_rw("in_memory", &Recipe::in_memory)
      .def_rw("epochs", &Recipe::epochs)
      .def_rw("batch_size", &Recipe::batch_size)
      .def_rw("dim", &Recipe::dim)
      .def_rw("hidden", &Recipe::hidden)
      .def_rw("buckets", &Recipe::buckets)
      .def_rw("pairs", &Recipe::pairs)
      .def_rw("optimizer", &Recipe::optimizer)
      .def_rw("lr", &Recipe::lr)
      .def_rw("dense_optimizer", &Recipe::dense_optimizer)
      .def_rw("dense_lr", &Recipe::dense_lr)
      .def_rw("weight_lr", &Recipe::weight_lr)
      .def_rw("input_dropout", &Recipe::input_dropout)
      .def_rw("vector_dropout", &Recipe::vector_dropout)
      .def_rw("averaging", &Recipe::averaging)
      .def("__str__", &describe);
  nb::class_<RecipeOverrides>(module, "RecipeOverrides")
      .def(nb::init<>())
      .def_rw("epochs", &RecipeOverrides::epochs, nb::arg("value").none())
      .def_rw("batch_size", &RecipeOverrides::batch_size, nb::arg("value").none())
      .def_rw("dim", &RecipeOverrides::dim, nb::arg("value").none())
      .def_rw("optimizer", &RecipeOverrides::optimizer, nb::arg("value").none())
      .def_rw("lr", &RecipeOverrides::lr, nb::arg("value").none())
      .def_rw("dense_optimizer", &RecipeOverrides::dense_optimizer, nb::arg("value").none())
      .def_rw("dense_lr", &RecipeOverrides::dense_lr, nb::arg("value").none());
  module.def("choose_recipe", [](const ColumnNames& columns, std::uint64_t rows, std::uint64_t ids,
                                 const RecipeOverrides& overrides) {
    return choose_recipe(columns, {rows, ids}, overrides);
  });
  nb::class_<ColumnPair>(module, "ColumnPair")
      .def_ro("table", &ColumnPair::table)
      .def_ro("first", &ColumnPair::first)
      .def_ro("second", &ColumnPair::second);
  module.def("counted_pairs", &counted_pairs);
  module.attr("MAX_HELD_ROWS") = kMaxHeldRows;
  module.attr("MAX_HELD_CELLS") = kMaxHeldCells;
}

void bind_countnet_options(nb::module_& module) {
  nb::enum_<Objective>(module, "Objective")
      .value("BINARY", Objective::kBinary)
      .value("REGRESSION", Objective::kRegression);
  nb::class_<RateSchedule>(module, "RateSchedule")
      .def(nb::init<std::int64_t, std::int64_t, std::int64_t, double>());
  nb::class_<CountNetOptions>(module, "CountNetOptions")
      .def(nb::init<ColumnNames, Recipe>())
      .def_rw("objective", &CountNetOptions::objective)
      .def_rw("seed", &CountNetOptions::seed)
      .def_rw("schedule", &CountNetOptions::schedule)
      .def_rw("dtype", &CountNetOptions::dtype)
      .def_rw("min_count", &CountNetOptions::min_count)
      .def_rw("max_rows", &CountNetOptions::max_rows, nb::arg("value").none())
      .def_rw("eviction", &CountNetOptions::eviction)
      .def_rw("ttl_steps", &CountNetOptions::ttl_steps, nb::arg("value").none());
}

template <auto kMethod>
auto on_examples(CountNet& model, const OwnedExamples& examples) {
  return (model.*kMethod)(examples.view);
}

}  // namespace

void bind_countnet(nb::module_& module) {
  bind_recipe(module);
  bind_countnet_options(module);
  nb::class_<OwnedExamples>(module, "Examples")
      .def(nb::init<const Array&, const Array&, const OptionalArray&, const OptionalArray&,
                    const OptionalArray&>(),
           nb::arg("numbers"), nb::arg("keys"), nb::arg("lengths") = nb::none(),
           nb::arg("labels") = nb::none(), nb::arg("weights") = nb::none());
  nb::enum_<ScoreScale>(module, "ScoreScale")
      .value("LABEL", ScoreScale::kLabel)
      .value("LOGIT", ScoreScale::kLogit);
  nb::class_<TrainingLoss>(module, "TrainingLoss")
      .def_ro("sum", &TrainingLoss::sum)
      .def_ro("weight", &TrainingLoss::weight)
      .def_ro("rows", &TrainingLoss::rows);
  nb::class_<CountNet>(module, "CountNet")
      .def(nb::init<const CountNetOptions&>(), ReleaseGil())
      .def("prepare", &on_examples<&CountNet::prepare>, ReleaseGil())
      .def("train", &on_examples<&CountNet::train>, ReleaseGil())
      .def("forget", &on_examples<&CountNet::forget>, ReleaseGil())
      .def("forget_all", &CountNet::forget_all, ReleaseGil())
      .def("hold", &on_examples<&CountNet::hold>, ReleaseGil())
      .def("train_held", &CountNet::train_held, nb::arg("max_steps") = ~std::uint64_t{0},
           ReleaseGil())
      .def("finished", &CountNet::finished, ReleaseGil())
      .def("epochs", &CountNet::epochs, ReleaseGil())
      .def("steps", &CountNet::steps, ReleaseGil())
      .def(
          "predict",
          [](const CountNet& model, const OwnedExamples& examples, const MutableArray& scores,
             ScoreScale scale) {
            return model.predict(examples.view, span_of<float>({"predict", "the result"}, scores),
                                 scale);
          },
          nb::arg("examples"), nb::arg("scores"), nb::arg("scale") = ScoreScale::kLabel,
          ReleaseGil())
      .def("restart", &CountNet::restart, ReleaseGil())
      .def("tables", &named_tables)
      .def("state", &state_arrays)
      .def(
          "set_state",
          [](CountNet& model, const NamedArrays& arrays) { model.set_state(state_from(arrays)); },
          ReleaseGil())
      .def(
          "warm_start",
          [](CountNet& model, const ColumnNames& columns, const NamedArrays& arrays) {
            model.warm_start(columns, state_from(arrays));
          },
          ReleaseGil());
}

}  // namespace keyrow::bindings
