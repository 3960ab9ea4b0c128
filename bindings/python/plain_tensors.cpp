// Calls straight on a framework's tensors, with no capsule and no check in Python, which would take
// longer than a small batch's work, or a GPU's. Each call takes only the plainest tensors, and
// otherwise does nothing and says so. All but `gather` need them in host memory.
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>

#include "exchange_api.h"
#include "keyrow/frontend/gather.h"
#include "keyrow/frontend/memory.h"
#include "lookup.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

// Bags, their format, the numbers of inputs and of samples, and ids per input.
using Layout =
    std::tuple<nb::handle, BagFormat, std::size_t, std::size_t, std::vector<std::size_t>>;
using Shape = std::pair<std::size_t, std::size_t>;

// A float32 matrix from the engine's pool.
class Output {
 public:
  explicit Output(Shape shape)
      : block_(Block::of_shape(std::array{shape.first, shape.second}, sizeof(float))),
        shape_{static_cast<std::int64_t>(shape.first), static_cast<std::int64_t>(shape.second)},
        strides_{shape_[1], 1} {}

  MatrixView<float> view() const {
    return {static_cast<float*>(block_.data()), static_cast<std::size_t>(shape_[0]),
            static_cast<std::size_t>(shape_[1])};
  }

  static nb::object hand_to(const ExchangeApi& api, std::unique_ptr<Output> owned) {
    Output* output = owned.release();
    output->managed_ = {
        .context = output,
        .deleter = [](ManagedTensor* self) { delete static_cast<Output*>(self->context); },
        .tensor = {.data = output->block_.data(),
                   .device = {nb::device::cpu::value, 0},
                   .ndim = 2,
                   .dtype = nb::dtype<float>(),
                   .shape = output->shape_.data(),
                   .strides = output->strides_.data()}};
    void* tensor = nullptr;
    if (api.adopt(&output->managed_, &tensor) != 0) throw nb::python_error();
    return nb::steal(static_cast<PyObject*>(tensor));
  }

 private:
  Block block_;
  std::array<std::int64_t, 2> shape_;
  std::array<std::int64_t, 2> strides_;
  ManagedTensor managed_ = {};
};

class PlainTensors {
 public:
  // A tensor for which one of `is_lazy` is true does not have its values in its memory.
  PlainTensors(const nb::tuple& types, nb::tuple is_lazy)
      : api_(&ExchangeApi::of(types[0].attr("__dlpack_c_exchange_api__"))),
        types_(types),
        is_lazy_(std::move(is_lazy)) {}

  nb::object pool(const Features& features, nb::handle ids, const Layout& layout, std::size_t width,
                  LookupMode mode) const {
    const std::optional<JaggedBatch> batch = batch_of(ids, layout);
    if (!batch) return nb::none();
    auto output = std::make_unique<Output>(Shape(batch->samples, width));
    Plan plan = without_gil([&] { return lookup(features.list, *batch, output->view(), mode); });
    return nb::make_tuple(std::move(plan), Output::hand_to(*api_, std::move(output)));
  }

  nb::object read_rows(const Features& features, nb::handle ids, const Layout& layout,
                       const std::vector<Shape>& shapes, LookupMode mode) const {
    const std::optional<JaggedBatch> batch = batch_of(ids, layout);
    if (!batch) return nb::none();
    std::vector<std::unique_ptr<Output>> outputs(shapes.size());
    std::vector<MatrixView<float>> views(shapes.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      outputs[i] = std::make_unique<Output>(shapes[i]);
      views[i] = outputs[i]->view();
    }
    Plan plan = without_gil([&] { return lookup_sequences(features.list, *batch, views, mode); });
    nb::list tensors;
    for (auto& output : outputs) tensors.append(Output::hand_to(*api_, std::move(output)));
    return nb::make_tuple(std::move(plan), tensors);
  }

  // The tables take a copy.
  bool backward(const Plan& plan, nb::handle gradient, std::size_t output) const {
    const auto tensor = on_host(gradient, 2);
    if (!tensor || tensor->dtype != nb::dtype<float>() || tensor->strides[0] < 0) return false;
    const MatrixView<const float> values = {
        first_of<const float>(*tensor), static_cast<std::size_t>(tensor->shape[0]),
        static_cast<std::size_t>(tensor->shape[1]), static_cast<std::size_t>(tensor->strides[0])};
    without_gil([&] { keyrow::backward(plan, {values}, output); });
    return true;
  }

  // `output` is contiguous, and has a row of `weight` for each index.
  bool gather(Device device, nb::handle weight, nb::handle index, nb::handle output) const {
    const auto matrix = describe(weight);
    const auto numbers = describe(index);
    const auto result = describe(output);
    if (!matrix || !numbers || !result || matrix->ndim != 2 || matrix->strides[1] != 1 ||
        numbers->device.device_type != matrix->device.device_type ||
        matrix->dtype.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex)) {
      return false;
    }
    const std::optional<IntView> rows = ints_of(*numbers);
    if (!rows) return false;
    const std::size_t item = matrix->dtype.bits / 8;
    const std::size_t bytes = matrix->shape[1] * item;
    without_gil([&] {
      keyrow::gather(device,
                     {first_of<const char>(*matrix), static_cast<std::size_t>(matrix->shape[0]),
                      bytes, matrix->strides[0] * item},
                     *rows, {first_of<char>(*result), rows->size(), bytes});
    });
    return true;
  }

 private:
  using Tensor = nb::dlpack::dltensor;

  template <class Call>
  static std::invoke_result_t<Call> without_gil(const Call& call) {
    const nb::gil_scoped_release release;
    return call();
  }

  template <class T>
  static T* first_of(const Tensor& tensor) {
    return reinterpret_cast<T*>(static_cast<char*>(tensor.data) + tensor.byte_offset);
  }

  std::optional<Tensor> describe(nb::handle object) const {
    const auto is_its_type = [&](nb::handle type) { return object.type().is(type); };
    if (std::none_of(types_.begin(), types_.end(), is_its_type) || api_->describe == nullptr)
      return std::nullopt;
    for (const nb::handle is_lazy : is_lazy_) {
      if (is_lazy(object).is(Py_True)) return std::nullopt;
    }
    Tensor tensor;
    if (api_->describe(object.ptr(), &tensor) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const int place = tensor.device.device_type;
    const bool is_plain = (place == nb::device::cpu::value || place == nb::device::cuda::value) &&
                          tensor.data != nullptr && tensor.strides != nullptr;
    return is_plain ? std::optional(tensor) : std::nullopt;
  }

  // If it has `ndim` dimensions, of which the last is contiguous.
  std::optional<Tensor> on_host(nb::handle object, int ndim) const {
    const auto tensor = describe(object);
    const bool fits = tensor && tensor->device.device_type == nb::device::cpu::value &&
                      tensor->ndim == ndim && tensor->strides[ndim - 1] == 1;
    return fits ? tensor : std::nullopt;
  }

  // If it is contiguous.
  static std::optional<IntView> ints_of(const Tensor& tensor) {
    std::int64_t count = 1;
    for (int d = tensor.ndim - 1; d >= 0; count *= tensor.shape[d--]) {
      if (tensor.strides[d] != count) return std::nullopt;
    }
    if (tensor.dtype == nb::dtype<std::int64_t>())
      return std::span(first_of<const std::int64_t>(tensor), count);
    if (tensor.dtype == nb::dtype<std::int32_t>())
      return std::span(first_of<const std::int32_t>(tensor), count);
    return std::nullopt;
  }

  std::optional<IntView> ints_of(nb::handle object) const {
    const auto tensor = on_host(object, 1);
    return tensor ? ints_of(*tensor) : std::nullopt;
  }

  std::optional<JaggedBatch> batch_of(nb::handle ids, const Layout& layout) const {
    const auto& [bags, format, inputs, samples, counts] = layout;
    const std::optional<IntView> keys = ints_of(ids);
    const std::optional<IntView> bounds = bags.is_none() ? IntView() : ints_of(bags);
    if (!keys || !bounds) return std::nullopt;
    return JaggedBatch{.keys = *keys,
                       .bags = *bounds,
                       .format = format,
                       .inputs = inputs,
                       .samples = samples,
                       .ids_per_input = counts};
  }

  const ExchangeApi* api_;
  nb::tuple types_;
  nb::tuple is_lazy_;
};

}  // namespace

void bind_plain_tensors(nb::module_& module) {
  nb::class_<PlainTensors>(module, "PlainTensors")
      .def(nb::init<nb::tuple, nb::tuple>())
      .def("pool", &PlainTensors::pool)
      .def("read_rows", &PlainTensors::read_rows)
      .def("backward", &PlainTensors::backward)
      .def("gather", &PlainTensors::gather);
}

}  // namespace keyrow::bindings
