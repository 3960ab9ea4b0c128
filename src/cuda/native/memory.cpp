// GPU memory. None of it is managed memory.
#include "cuda/native/driver.h"

namespace keyrow::gpu::platform {
namespace {

bool granted(cudaError_t status) {
  if (status != cudaErrorMemoryAllocation) check(status, "allocating");
  cudaGetLastError();
  return status == cudaSuccess;
}

bool granted(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS || status == CUDA_ERROR_OUT_OF_MEMORY) return status == CUDA_SUCCESS;
  fail<std::runtime_error>("cuda", action, " failed with driver error ", static_cast<int>(status));
}

CUmemAllocationProp properties_of(int index) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = index;
  return properties;
}

CUdeviceptr address_of(std::byte* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace

int device_of(const void* data) {
  cudaPointerAttributes attributes = {};
  if (cudaPointerGetAttributes(&attributes, data) != cudaSuccess) {
    cudaGetLastError();  // As in a forked child, which has only host memory.
    return kHost;
  }
  return attributes.type == cudaMemoryTypeDevice ? attributes.device : kHost;
}

void* allocate(std::size_t bytes) {
  void* data = nullptr;
  return granted(cudaMalloc(&data, bytes)) ? data : nullptr;
}

void release(void* data) noexcept {
  wait_for_device();
  if (cudaFree(data) != cudaSuccess) cudaGetLastError();
}

void* allocate_shared(std::size_t bytes) {
  void* data = nullptr;
  const unsigned flags = cudaHostAllocMapped | cudaHostAllocPortable;
  return granted(cudaHostAlloc(&data, bytes, flags)) ? data : nullptr;
}

void release_shared(void* data) noexcept {
  wait_for_device();
  if (cudaFreeHost(data) != cudaSuccess) cudaGetLastError();
}

std::size_t granularity(int index) {
  const CUmemAllocationProp properties = properties_of(index);
  std::size_t bytes = 0;
  granted(driver().granularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
          "asking for the page size");
  return bytes;
}

std::byte* reserve_addresses(std::size_t bytes) {
  CUdeviceptr first = 0;
  if (!granted(driver().reserve(&first, bytes, 0, 0, 0), "reserving addresses")) return nullptr;
  return reinterpret_cast<std::byte*>(first);  // NOLINT(*-int-to-ptr)
}

void release_addresses(std::byte* first, std::size_t bytes) noexcept {
  driver().unreserve(address_of(first), bytes);
}

bool create_piece(int index, std::size_t bytes, Piece& piece) {
  const CUmemAllocationProp properties = properties_of(index);
  CUmemGenericAllocationHandle handle = 0;
  if (!granted(driver().create(&handle, bytes, &properties, 0), "allocating")) return false;
  piece = handle;
  return true;
}

void destroy_piece(Piece piece, std::size_t /*bytes*/) noexcept { driver().destroy(piece); }

bool map(int index, Piece piece, std::byte* at, std::size_t bytes) {
  if (!granted(driver().map(address_of(at), bytes, 0, piece, 0), "mapping")) return false;
  const CUmemAccessDesc access = {properties_of(index).location,
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUresult status = driver().set_access(address_of(at), bytes, &access, 1);
  if (status != CUDA_SUCCESS) unmap(at, bytes);
  return granted(status, "mapping");
}

void unmap(std::byte* at, std::size_t bytes) noexcept { driver().unmap(address_of(at), bytes); }

}  // namespace keyrow::gpu::platform
