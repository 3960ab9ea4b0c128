// Lookups and backward passes straight on a framework's tensors, with no capsule and no check in
// Python, which would take longer than a small batch's work. Each call takes only the plainest
// tensors in host memory, and otherwise does nothing and says so.
#include <nanobind/stl/pair.h>

#include <array>

#include "exchange_api.h"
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

class HostTensors {
 public:
  // A tensor for which one of `is_lazy` is true does not have its values in its memory.
  HostTensors(const nb::object& type, nb::tuple is_lazy)
      : api_(&ExchangeApi::of(type.attr("__dlpack_c_exchange_api__"))),
        type_(type),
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
    const auto tensor = describe(gradient, 2);
    if (!tensor || tensor->dtype != nb::dtype<float>() || tensor->strides[0] < 0) return false;
    const MatrixView<const float> values = {
        first_of<float>(*tensor), static_cast<std::size_t>(tensor->shape[0]),
        static_cast<std::size_t>(tensor->shape[1]), static_cast<std::size_t>(tensor->strides[0])};
    without_gil([&] { keyrow::backward(plan, {values}, output); });
    return true;
  }

 private:
  template <class Call>
  static std::invoke_result_t<Call> without_gil(const Call& call) {
    const nb::gil_scoped_release release;
    return call();
  }

  template <class T>
  static const T* first_of(const nb::dlpack::dltensor& tensor) {
    return reinterpret_cast<const T*>(static_cast<const char*>(tensor.data) + tensor.byte_offset);
  }

  // If it has `ndim` dimensions, of which the last is contiguous.
  std::optional<nb::dlpack::dltensor> describe(nb::handle object, int ndim) const {
    if (!object.type().is(type_) || api_->describe == nullptr) return std::nullopt;
    for (const nb::handle is_lazy : is_lazy_) {
      if (is_lazy(object).is(Py_True)) return std::nullopt;
    }
    nb::dlpack::dltensor tensor;
    if (api_->describe(object.ptr(), &tensor) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const bool is_plain = tensor.device.device_type == nb::device::cpu::value &&
                          tensor.data != nullptr && tensor.ndim == ndim &&
                          tensor.strides != nullptr && tensor.strides[ndim - 1] == 1;
    return is_plain ? std::optional(tensor) : std::nullopt;
  }

  std::optional<IntView> ints_of(nb::handle object) const {
    const auto tensor = describe(object, 1);
    if (!tensor) return std::nullopt;
    const auto count = static_cast<std::size_t>(tensor->shape[0]);
    if (tensor->dtype == nb::dtype<std::int64_t>())
      return std::span(first_of<std::int64_t>(*tensor), count);
    if (tensor->dtype == nb::dtype<std::int32_t>())
      return std::span(first_of<std::int32_t>(*tensor), count);
    return std::nullopt;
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
  nb::object type_;
  nb::tuple is_lazy_;
};

}  // namespace

void bind_host_tensors(nb::module_& module) {
  nb::class_<HostTensors>(module, "HostTensors")
      .def(nb::init<nb::object, nb::tuple>())
      .def("pool", &HostTensors::pool)
      .def("read_rows", &HostTensors::read_rows)
      .def("backward", &HostTensors::backward);
}

}  // namespace keyrow::bindings
