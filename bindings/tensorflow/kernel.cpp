#include "kernel.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>

#include "keyrow/frontend/memory.h"

namespace keyrow::tensorflow {

void Status::check() const {
  if (const c::Code code = c::TF_GetCode(status_); code != c::kOk) {
    throw Error(code, c::TF_Message(status_));
  }
}

std::string text_of(const Dims& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  }
  return text + "]";
}

std::string_view String::view() const {
  static_assert(std::endian::native == std::endian::little && sizeof(String) == 24);
  const char* self = reinterpret_cast<const char*>(this);
  switch (size_and_kind_ & 3) {
    case 0:  // The text follows a size of one byte.
      return {self + 1, (size_and_kind_ & 0xFF) >> 2};
    case 1:  // It is on the heap.
      return {std::bit_cast<const char*>(third_), size_and_kind_ >> 2};
    case 2:  // It lies at an offset.
      return {self + (size_and_kind_ >> 32), (size_and_kind_ & 0xFFFFFFFF) >> 2};
    default:  // It is a view.
      return {std::bit_cast<const char*>(second_), size_and_kind_ >> 2};
  }
}

std::span<char> String::allocate(std::size_t size) {
  const std::size_t capacity = size | 15;
  auto* text = static_cast<char*>(std::malloc(capacity + 1));  // TensorFlow frees it.
  if (text == nullptr) throw std::bad_alloc();
  text[size] = '\0';
  size_and_kind_ = size << 2 | 1;
  second_ = capacity;
  third_ = std::bit_cast<std::uint64_t>(text);
  return {text, size};
}

std::int64_t Attributes::integer(const char* name) const {
  const Status status;
  std::int64_t value = 0;
  c::TF_OpKernelConstruction_GetAttrInt64(construction_, name, &value, status.get());
  status.check();
  return value;
}

std::vector<std::int64_t> Attributes::integers(const char* name) const {
  const Status status;
  std::int32_t count = 0;
  std::int32_t bytes = 0;
  c::TF_OpKernelConstruction_GetAttrSize(construction_, name, &count, &bytes, status.get());
  status.check();
  std::vector<std::int64_t> values(std::max(count, 0));
  c::TF_OpKernelConstruction_GetAttrInt64List(construction_, name, values.data(),
                                              static_cast<int>(values.size()), status.get());
  status.check();
  return values;
}

std::string Attributes::text(const char* name) const {
  const Status status;
  std::int32_t count = 0;
  std::int32_t bytes = 0;
  c::TF_OpKernelConstruction_GetAttrSize(construction_, name, &count, &bytes, status.get());
  status.check();
  std::string value(std::max(bytes, 0), '\0');
  c::TF_OpKernelConstruction_GetAttrString(construction_, name, value.data(), value.size(),
                                           status.get());
  status.check();
  return value;
}

Call::~Call() {
  for (c::Tensor* tensor : tensors_) c::TF_DeleteTensor(tensor);
}

std::shared_ptr<const void> Call::share_output() {
  c::Tensor* tensor = tensors_.back();
  tensors_.pop_back();
  return {tensor, [](c::Tensor* shared) { c::TF_DeleteTensor(shared); }};
}

Dims Call::shape_of(const c::Tensor* tensor) {
  Dims shape(c::TF_NumDims(tensor));
  for (std::size_t d = 0; d < shape.size(); ++d) shape[d] = c::TF_Dim(tensor, static_cast<int>(d));
  return shape;
}

const c::Tensor* Call::get(std::size_t index, c::Type type) {
  c::Tensor*& tensor = tensors_.emplace_back();
  c::TF_GetInput(context_, static_cast<int>(index), &tensor, status_.get());
  status_.check();
  if (c::TF_TensorType(tensor) != type) {
    throw std::invalid_argument("input " + std::to_string(index) + " has the wrong dtype");
  }
  return tensor;
}

const c::Tensor* Call::allocate(std::size_t index, c::Type type, const Dims& shape,
                                std::size_t bytes) {
  // TensorFlow aborts at a shape that it cannot hold.
  constexpr std::size_t kMaxRank = 253;
  auto total = static_cast<std::int64_t>(bytes);
  const auto overflows = [&](std::int64_t size) {
    return size < 0 || __builtin_mul_overflow(total, size, &total);
  };
  if (shape.size() > kMaxRank || std::ranges::any_of(shape, overflows)) {
    throw std::invalid_argument("no tensor can have the shape " + text_of(shape));
  }
  c::Tensor*& tensor = tensors_.emplace_back();
  const int rank = static_cast<int>(shape.size());
  // The engine's pool has huge pages, which are already mapped.
  constexpr std::int64_t kPooledBytes = 512 << 10;
  if (total >= kPooledBytes && type != c::kString) {
    auto* block = new Block(total, 1);
    const auto release = [](void* /*data*/, std::size_t /*bytes*/, void* owner) {
      delete static_cast<Block*>(owner);
    };
    tensor = c::TF_NewTensor(type, shape.data(), rank, block->data(), total, release, block);
    c::TF_SetOutput(context_, static_cast<int>(index), tensor, status_.get());
  } else {
    tensor = c::TF_AllocateOutput(context_, static_cast<int>(index), type, shape.data(), rank,
                                  total, status_.get());
  }
  status_.check();
  return tensor;
}

Shapes::Shapes(c::ShapeContext* context) : context_(context) {
  c::TF_ShapeInferenceContextSetUnknownShape(context_, status_.get());
  status_.check();
}

Shapes::~Shapes() {
  for (c::Shape* shape : shapes_) c::TF_DeleteShapeHandle(shape);
}

std::size_t Shapes::inputs() const { return c::TF_ShapeInferenceContextNumInputs(context_); }

c::Shape* Shapes::input(std::size_t index) {
  c::Shape* result = keep(c::TF_NewShapeHandle());
  c::TF_ShapeInferenceContextGetInput(context_, static_cast<int>(index), result, status_.get());
  status_.check();
  return result;
}

std::int64_t Shapes::rank(c::Shape* shape) const {
  return c::TF_ShapeInferenceContextRank(context_, shape);
}

c::Shape* Shapes::vector(std::int64_t size) {
  return keep(c::TF_ShapeInferenceContextVectorFromSize(context_, size));
}

c::Shape* Shapes::slice(c::Shape* shape, std::int64_t begin, std::int64_t end) {
  c::Shape* result = keep(c::TF_NewShapeHandle());
  c::TF_ShapeInferenceContextSubshape(context_, shape, begin, end, result, status_.get());
  status_.check();
  return result;
}

c::Shape* Shapes::concatenate(c::Shape* first, c::Shape* second) {
  c::Shape* result = keep(c::TF_NewShapeHandle());
  c::TF_ShapeInferenceContextConcatenateShapes(context_, first, second, result, status_.get());
  status_.check();
  return result;
}

void Shapes::set_output(std::size_t index, c::Shape* shape) {
  c::TF_ShapeInferenceContextSetOutput(context_, static_cast<int>(index), shape, status_.get());
  status_.check();
}

bool guarded(c::Status* status, const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    c::TF_SetStatus(status, error.code, error.what());
  } catch (const std::invalid_argument& error) {
    c::TF_SetStatus(status, c::kInvalidArgument, error.what());
  } catch (const std::logic_error& error) {
    c::TF_SetStatus(status, c::kFailedPrecondition, error.what());
  } catch (const std::bad_alloc& error) {
    c::TF_SetStatus(status, c::kResourceExhausted, error.what());
  } catch (const std::exception& error) {
    c::TF_SetStatus(status, c::kUnknown, error.what());
  }
  return false;
}

}  // namespace keyrow::tensorflow
