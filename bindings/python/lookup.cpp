#include "lookup.h"

#include <algorithm>

#include "module.h"

namespace keyrow::bindings {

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

std::vector<MatrixView<float>> outputs_of(const std::vector<MutableArray>& arrays) {
  std::vector<MatrixView<float>> views;
  views.reserve(arrays.size());
  for (const MutableArray& array : arrays)
    views.push_back(matrix_of<float>({"lookup", "an output"}, array));
  return views;
}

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
          [](const Plan& plan, const RawMatrix& values, nb::handle owner, std::size_t output,
             float scale) {
            const Gradient gradient = {view_of(values), keep_alive(owner), scale};
            const nb::gil_scoped_release release;
            backward(plan, gradient, output);
          },
          nb::arg("values"), nb::arg("owner").none(), nb::arg("output"), nb::arg("scale") = 1.0F)
      .def(
          "copy_gradient",
          [](const Plan& plan, const RawMatrix& values, std::size_t output) {
            copy_gradient(plan, view_of(values), output);
          },
          ReleaseGil())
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
      .def("inputs",
           [](const Features& features) {
             std::vector<std::size_t> inputs(features.list.size());
             std::ranges::transform(features.list, inputs.begin(), &Feature::input);
             return inputs;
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
            return lookup_sequences(features.list, view_of(batch), outputs_of(outputs), mode);
          },
          ReleaseGil());
}

}  // namespace keyrow::bindings
