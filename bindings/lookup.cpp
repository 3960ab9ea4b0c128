#include "keyrow/lookup.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace keyrow::bindings {
namespace {

// Made once per module and order of inputs, so that a call converts one object, not one per table.
struct Features {
  std::vector<Feature> list;
};

// Keys, bags, their format, the numbers of inputs and of samples, weights, and ids per input.
using Batch = std::tuple<Array, std::optional<Array>, BagFormat, std::size_t, std::size_t,
                         std::optional<Array>, std::vector<std::size_t>>;

JaggedBatch view_of(const Batch& arrays) {
  const auto& [keys, bags, format, inputs, samples, weights, counts] = arrays;
  JaggedBatch batch = {.keys = ints({"lookup", "ids"}, keys),
                       .bags = {},
                       .format = format,
                       .inputs = inputs,
                       .samples = samples,
                       .ids_per_input = counts};
  if (bags)
    batch.bags = ints({"lookup", format == BagFormat::kLengths ? "lengths" : "offsets"}, *bags);
  if (weights) batch.weights = span_of<const float>({"lookup", "weights"}, *weights);
  return batch;
}

// A gradient comes as an address, rows, columns and stride: DLPack would ask torch for write
// access, which copies a copy-on-write tensor.
using RawMatrix = std::tuple<std::uintptr_t, std::size_t, std::size_t, std::size_t>;

MatrixView<const float> view_of(const RawMatrix& matrix) {
  const auto& [address, rows, columns, stride] = matrix;
  return {reinterpret_cast<const float*>(address), rows, columns, stride};  // NOLINT(*-int-to-ptr)
}

std::shared_ptr<const void> keep_alive(nb::handle object) {
  if (object.is_none()) return nullptr;
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire acquire;
            Py_DECREF(held);
          }};
}

}  // namespace

void bind_lookup(nb::module_& module) {
  nb::enum_<Pooling>(module, "Pooling").value("SUM", Pooling::kSum).value("MEAN", Pooling::kMean);
  nb::enum_<LookupMode>(module, "LookupMode")
      .value("INSERT", LookupMode::kInsert)
      .value("PREVIEW", LookupMode::kPreview)
      .value("FIND", LookupMode::kFind);
  nb::enum_<BagFormat>(module, "BagFormat")
      .value("OFFSETS", BagFormat::kOffsets)
      .value("STARTS", BagFormat::kStarts)
      .value("LENGTHS", BagFormat::kLengths)
      .value("UNIFORM", BagFormat::kUniform);

  nb::class_<Plan>(module, "Plan")
      .def("trains", &Plan::trains)
      .def(
          "backward",
          [](const Plan& plan, const RawMatrix& values, nb::handle owner, std::size_t output) {
            const Gradient gradient = {view_of(values), keep_alive(owner)};
            const nb::gil_scoped_release release;
            backward(plan, gradient, output);
          },
          nb::arg("values"), nb::arg("owner").none(), nb::arg("output"))
      .def(
          "weight_gradient",
          [](const Plan& plan, const RawMatrix& values, const MutableArray& result) {
            weight_gradient(plan, view_of(values), span_of<float>({"backward", "result"}, result));
          },
          ReleaseGil());

  nb::class_<Features>(module, "Features")
      .def(nb::init<>())
      .def("add",
           [](Features& features, const Table& table, std::size_t input, Pooling pooling) {
             features.list.push_back({table, input, pooling});
           })
      .def(
          "lookup",
          [](const Features& features, const Batch& batch, const MutableArray& output,
             LookupMode mode) {
            return lookup(features.list, view_of(batch),
                          matrix_of<float>({"lookup", "the output"}, output), mode);
          },
          ReleaseGil())
      .def(
          "lookup_sequences",
          [](const Features& features, const Batch& batch, const std::vector<MutableArray>& outputs,
             LookupMode mode) {
            std::vector<MatrixView<float>> views;
            views.reserve(outputs.size());
            for (const MutableArray& output : outputs) {
              views.push_back(matrix_of<float>({"lookup", "an output"}, output));
            }
            return lookup_sequences(features.list, view_of(batch), views, mode);
          },
          ReleaseGil());
}

}  // namespace keyrow::bindings
