// The driver's functions, looked up when first needed: nothing links to the driver, so the library
// loads on a machine that has none.
#pragma once

#include <cuda.h>

#include "cuda/native/check.h"

namespace keyrow::gpu::platform {

template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kVersion = 12000;  // None of these has changed its signature since.
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault), name);
  if (address == nullptr) fail<std::runtime_error>("cuda", "the driver lacks ", name);
  return reinterpret_cast<Function*>(address);
}

#define KEYROW_DRIVER_FUNCTION(name) driver_function<decltype(name)>(#name)

struct Driver {
  decltype(&cuCtxGetCurrent) get_context = KEYROW_DRIVER_FUNCTION(cuCtxGetCurrent);
  decltype(&cuCtxSetCurrent) set_context = KEYROW_DRIVER_FUNCTION(cuCtxSetCurrent);
  decltype(&cuMemGetAllocationGranularity) granularity =
      KEYROW_DRIVER_FUNCTION(cuMemGetAllocationGranularity);
  decltype(&cuMemAddressReserve) reserve = KEYROW_DRIVER_FUNCTION(cuMemAddressReserve);
  decltype(&cuMemAddressFree) unreserve = KEYROW_DRIVER_FUNCTION(cuMemAddressFree);
  decltype(&cuMemCreate) create = KEYROW_DRIVER_FUNCTION(cuMemCreate);
  decltype(&cuMemRelease) destroy = KEYROW_DRIVER_FUNCTION(cuMemRelease);
  decltype(&cuMemMap) map = KEYROW_DRIVER_FUNCTION(cuMemMap);
  decltype(&cuMemUnmap) unmap = KEYROW_DRIVER_FUNCTION(cuMemUnmap);
  decltype(&cuMemSetAccess) set_access = KEYROW_DRIVER_FUNCTION(cuMemSetAccess);
};

inline const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

}  // namespace keyrow::gpu::platform
