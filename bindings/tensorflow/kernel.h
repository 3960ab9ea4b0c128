// Ops as C++ classes. What they throw becomes TensorFlow's error of the same meaning.
//
//   struct Double {
//     explicit Double(const Attributes& attributes);
//     static void infer(Shapes& shapes);
//     void operator()(Call& call) const;  // May run on several threads at once.
//   };
//   OpDefinition op = {"KeyrowDouble", {"x: float"}, {"y: float"}, {}, false, kernel_of<Double>()};
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "c_api.h"

namespace keyrow::tensorflow {

// An error with one of TensorFlow's codes.
struct Error : std::runtime_error {
  Error(c::Code error_code, const std::string& message)
      : std::runtime_error(message), code(error_code) {}
  c::Code code;
};

class Status {
 public:
  Status() : status_(c::TF_NewStatus()) {}
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;
  ~Status() { c::TF_DeleteStatus(status_); }

  c::Status* get() const { return status_; }
  void check() const;  // Throws it, unless it is OK.

 private:
  c::Status* status_;
};

using Dims = std::vector<std::int64_t>;

std::string text_of(const Dims& shape);

// TensorFlow's TF_TString. Its layout is part of the C API, whose accessors are inline.
class String {
 public:
  std::string_view view() const;
  // Gives an empty string, such as a new output, `size` bytes for the caller to fill.
  std::span<char> allocate(std::size_t size);

 private:
  std::uint64_t size_and_kind_, second_, third_;
};

template <class T>
constexpr c::Type type_of() {
  if (std::is_same_v<T, float>) return c::kFloat;
  if (std::is_same_v<T, double>) return c::kDouble;
  if (std::is_same_v<T, std::int32_t>) return c::kInt32;
  if (std::is_same_v<T, std::int64_t>) return c::kInt64;
  if (std::is_same_v<T, std::uint8_t>) return c::kUInt8;
  return std::is_same_v<T, bool> ? c::kBool : c::kString;
}

template <class T>
struct Input {
  std::span<const T> values;
  Dims shape;
};

class Attributes {
 public:
  explicit Attributes(c::Construction* construction) : construction_(construction) {}

  std::int64_t integer(const char* name) const;
  std::vector<std::int64_t> integers(const char* name) const;
  std::string text(const char* name) const;

 private:
  c::Construction* construction_;
};

// One run of an op. Inputs and outputs are numbered with their lists flattened, and their memory
// lives as long as the call.
class Call {
 public:
  explicit Call(c::Context* context) : context_(context) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  template <class T>
  Input<T> input(std::size_t index) {
    const c::Tensor* tensor = get(index, type_of<T>());
    return {span_of<const T>(tensor), shape_of(tensor)};
  }

  template <class T>
  std::span<T> output(std::size_t index, const Dims& shape) {
    return span_of<T>(allocate(index, type_of<T>(), shape, sizeof(T)));
  }

  // Keeps the latest output's memory alive. TensorFlow does not write to memory that is shared.
  std::shared_ptr<const void> share_output();

  // Makes an input an output too, without a copy.
  template <class T>
  void forward(std::size_t input_index, std::size_t output_index) {
    c::TF_SetOutput(context_, static_cast<int>(output_index), get(input_index, type_of<T>()),
                    status_.get());
    status_.check();
  }

 private:
  template <class T>
  static std::span<T> span_of(const c::Tensor* tensor) {
    return {static_cast<T*>(c::TF_TensorData(tensor)),
            static_cast<std::size_t>(c::TF_TensorElementCount(tensor))};
  }
  static Dims shape_of(const c::Tensor* tensor);
  const c::Tensor* get(std::size_t index, c::Type type);
  const c::Tensor* allocate(std::size_t index, c::Type type, const Dims& shape, std::size_t bytes);

  c::Context* context_;
  Status status_;
  std::vector<c::Tensor*> tensors_;
};

// Shape inference, which cannot read attributes. Outputs that are not set have unknown shapes.
class Shapes {
 public:
  explicit Shapes(c::ShapeContext* context);
  Shapes(const Shapes&) = delete;
  Shapes& operator=(const Shapes&) = delete;
  ~Shapes();

  std::size_t inputs() const;
  c::Shape* input(std::size_t index);
  std::int64_t rank(c::Shape* shape) const;                                // -1 if it is not known.
  c::Shape* vector(std::int64_t size);                                     // -1 if it is not known.
  c::Shape* slice(c::Shape* shape, std::int64_t begin, std::int64_t end);  // As in Python.
  c::Shape* concatenate(c::Shape* first, c::Shape* second);
  void set_output(std::size_t index, c::Shape* shape);

 private:
  c::Shape* keep(c::Shape* shape) { return shapes_.emplace_back(shape); }

  c::ShapeContext* context_;
  Status status_;
  std::vector<c::Shape*> shapes_;
};

// Runs `work`. If that throws, sets `status` and returns false.
bool guarded(c::Status* status, const std::function<void()>& work);

struct Kernel {
  void* (*create)(c::Construction*);
  void (*compute)(void*, c::Context*);
  void (*destroy)(void*);
  void (*infer)(c::ShapeContext*, c::Status*);
};

template <class Op>
Kernel kernel_of() {
  return {[](c::Construction* construction) -> void* {
            Op* op = nullptr;
            const Status status;
            if (!guarded(status.get(), [&] { op = new Op(Attributes(construction)); })) {
              c::TF_OpKernelConstruction_Failure(construction, status.get());
            }
            return op;
          },
          [](void* op, c::Context* context) {
            const Status status;
            const auto run = [&] {
              Call call(context);
              (*static_cast<const Op*>(op))(call);
            };
            if (!guarded(status.get(), run)) c::TF_OpKernelContext_Failure(context, status.get());
          },
          [](void* op) { delete static_cast<Op*>(op); },
          [](c::ShapeContext* context, c::Status* status) {
            guarded(status, [&] {
              Shapes shapes(context);
              Op::infer(shapes);
            });
          }};
}

// The texts are those of TensorFlow's REGISTER_OP. Every op runs on the CPU.
struct OpDefinition {
  const char* name;
  std::vector<const char*> inputs;
  std::vector<const char*> outputs;
  std::vector<const char*> attributes;
  bool stateful;  // Such an op is never merged, folded, or pruned from a function.
  Kernel kernel;
};

}  // namespace keyrow::tensorflow
