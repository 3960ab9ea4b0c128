// The arguments of the kernels that read and write rows by key.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"
#include "keyrow/snapshot.h"

namespace keyrow::gpu {

// Each is a dense array on the caller's side: floats, the row type, floats, and KeyUsage.
enum class RowPart : std::uint8_t { kValues, kStored, kState, kUsage };

struct RowAccess {
  TableView table;
  Ints keys;
  RowPart part;
  std::size_t stride;  // In elements.
  int shift;
};

struct ReadRows : RowAccess {
  void* data;
};

// The keys are members, and marked: only the last of equal ones writes.
struct WriteRows : RowAccess {
  const void* data;  // Null resets a Usage to that of a new key.
};

// Resets the state of marked keys if it is not finite.
struct ResetBadState {
  TableView table;
  Ints keys;
  int shift;
};

struct FindBadValue {
  const float* values;
  std::size_t columns;
  std::size_t stride;
  RowType dtype;
  std::uint64_t* first;  // Gets ~position of the first value that would not stay finite.
};

}  // namespace keyrow::gpu
