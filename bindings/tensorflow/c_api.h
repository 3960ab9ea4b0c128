// The part of TensorFlow's C API that the ops use: see its tensorflow/c/{ops,kernels,tf_tensor}.h.
//
// Nothing links to TensorFlow, so Keyrow builds and loads without it, and one build serves all its
// versions. Each function is looked up at its first call, in the library that Python has loaded.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace keyrow::tensorflow::c {

struct Status;
struct Tensor;
struct OpBuilder;
struct KernelBuilder;
struct Construction;
struct Context;
struct ShapeContext;
struct Shape;

enum Code : int {  // NOLINT(performance-enum-size)
  kOk = 0,
  kUnknown = 2,
  kInvalidArgument = 3,
  kNotFound = 5,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
};

// NOLINTNEXTLINE(performance-enum-size)
enum Type : int {
  kFloat = 1,
  kDouble = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kString = 7,
  kInt64 = 9,
  kBool = 10
};

// Throws std::runtime_error if TensorFlow is not loaded, or lacks the function.
void* find_function(const char* name);

template <class Signature>
class Function;

template <class Result, class... Arguments>
class Function<Result(Arguments...)> {
 public:
  constexpr explicit Function(const char* name) : name_(name) {}

  Result operator()(Arguments... arguments) const {
    void* address = address_.load(std::memory_order_relaxed);
    if (address == nullptr) address_.store(address = find_function(name_));
    return reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...);
  }

 private:
  const char* name_;
  mutable std::atomic<void*> address_ = nullptr;
};

#define KEYROW_TF_FUNCTION(name, ...) inline constinit const Function<__VA_ARGS__> name(#name)

KEYROW_TF_FUNCTION(TF_NewStatus, Status*());
KEYROW_TF_FUNCTION(TF_DeleteStatus, void(Status*));
KEYROW_TF_FUNCTION(TF_SetStatus, void(Status*, Code, const char*));
KEYROW_TF_FUNCTION(TF_GetCode, Code(const Status*));
KEYROW_TF_FUNCTION(TF_Message, const char*(const Status*));

KEYROW_TF_FUNCTION(TF_NewTensor, Tensor*(Type, const std::int64_t*, int, void*, std::size_t,
                                         void (*)(void*, std::size_t, void*), void*));
KEYROW_TF_FUNCTION(TF_DeleteTensor, void(Tensor*));
KEYROW_TF_FUNCTION(TF_TensorType, Type(const Tensor*));
KEYROW_TF_FUNCTION(TF_NumDims, int(const Tensor*));
KEYROW_TF_FUNCTION(TF_Dim, std::int64_t(const Tensor*, int));
KEYROW_TF_FUNCTION(TF_TensorElementCount, std::int64_t(const Tensor*));
KEYROW_TF_FUNCTION(TF_TensorData, void*(const Tensor*));

KEYROW_TF_FUNCTION(TF_NewOpDefinitionBuilder, OpBuilder*(const char*));
KEYROW_TF_FUNCTION(TF_OpDefinitionBuilderAddInput, void(OpBuilder*, const char*));
KEYROW_TF_FUNCTION(TF_OpDefinitionBuilderAddOutput, void(OpBuilder*, const char*));
KEYROW_TF_FUNCTION(TF_OpDefinitionBuilderAddAttr, void(OpBuilder*, const char*));
KEYROW_TF_FUNCTION(TF_OpDefinitionBuilderSetIsStateful, void(OpBuilder*, bool));
KEYROW_TF_FUNCTION(TF_OpDefinitionBuilderSetShapeInferenceFunction,
                   void(OpBuilder*, void (*)(ShapeContext*, Status*)));
KEYROW_TF_FUNCTION(TF_RegisterOpDefinition, void(OpBuilder*, Status*));

KEYROW_TF_FUNCTION(TF_NewShapeHandle, Shape*());
KEYROW_TF_FUNCTION(TF_DeleteShapeHandle, void(Shape*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextNumInputs, std::int64_t(ShapeContext*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextGetInput, void(ShapeContext*, int, Shape*, Status*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextSetOutput, void(ShapeContext*, int, Shape*, Status*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextSetUnknownShape, void(ShapeContext*, Status*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextRank, std::int64_t(ShapeContext*, Shape*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextVectorFromSize, Shape*(ShapeContext*, std::size_t));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextSubshape,
                   void(ShapeContext*, Shape*, std::int64_t, std::int64_t, Shape*, Status*));
KEYROW_TF_FUNCTION(TF_ShapeInferenceContextConcatenateShapes,
                   void(ShapeContext*, Shape*, Shape*, Shape*, Status*));

KEYROW_TF_FUNCTION(TF_NewKernelBuilder,
                   KernelBuilder*(const char*, const char*, void* (*)(Construction*),
                                  void (*)(void*, Context*), void (*)(void*)));
KEYROW_TF_FUNCTION(TF_RegisterKernelBuilder, void(const char*, KernelBuilder*, Status*));
KEYROW_TF_FUNCTION(TF_OpKernelConstruction_Failure, void(Construction*, Status*));
KEYROW_TF_FUNCTION(TF_OpKernelConstruction_GetAttrSize,
                   void(Construction*, const char*, std::int32_t*, std::int32_t*, Status*));
KEYROW_TF_FUNCTION(TF_OpKernelConstruction_GetAttrInt64,
                   void(Construction*, const char*, std::int64_t*, Status*));
KEYROW_TF_FUNCTION(TF_OpKernelConstruction_GetAttrInt64List,
                   void(Construction*, const char*, std::int64_t*, int, Status*));
KEYROW_TF_FUNCTION(TF_OpKernelConstruction_GetAttrString,
                   void(Construction*, const char*, char*, std::size_t, Status*));
KEYROW_TF_FUNCTION(TF_OpKernelContext_Failure, void(Context*, Status*));
KEYROW_TF_FUNCTION(TF_GetInput, void(Context*, int, Tensor**, Status*));
KEYROW_TF_FUNCTION(TF_SetOutput, void(Context*, int, const Tensor*, Status*));
KEYROW_TF_FUNCTION(TF_AllocateOutput,
                   Tensor*(Context*, int, Type, const std::int64_t*, int, std::size_t, Status*));

}  // namespace keyrow::tensorflow::c
