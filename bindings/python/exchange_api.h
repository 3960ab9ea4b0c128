// DLPack's table of C functions, which a framework's tensor type offers as
// `__dlpack_c_exchange_api__`. These are its layouts in DLPack 1.x.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "arrays.h"

namespace keyrow::bindings {

struct ManagedTensor {
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context;
  void (*deleter)(ManagedTensor* self);
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

// Each function returns 0, or else sets a Python error.
struct ExchangeApi {
  using StreamGetter = int (*)(std::int32_t device_type, std::int32_t index, void** stream);

  static const ExchangeApi& of(nb::handle capsule) {
    const auto* api =
        static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (api == nullptr) throw nb::python_error();
    while (api != nullptr && api->major != 1) api = api->older;
    if (api == nullptr) throw std::runtime_error("the framework offers nothing through DLPack 1");
    return *api;
  }

  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeApi* older;  // The table of an earlier major version, or null.
  void* allocate;
  void* export_tensor;
  int (*adopt)(ManagedTensor* tensor, void** object);
  int (*describe)(void* object, nb::dlpack::dltensor* tensor);  // May be null.
  StreamGetter current_work_stream;
};

}  // namespace keyrow::bindings
