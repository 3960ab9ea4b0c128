// Follows the engine's choice of instruction set.
#include "serve/row_kernels.h"

#include "keyrow/runtime.h"

namespace keyrow::cpu {
namespace baseline {
extern const serve::RowKernels kRowKernels;
}
namespace avx2 {
extern const serve::RowKernels kRowKernels;
}
namespace avx512 {
extern const serve::RowKernels kRowKernels;
}
}  // namespace keyrow::cpu

const keyrow::serve::RowKernels& keyrow::serve::row_kernels() {
  static const RowKernels* const chosen = [] {
#ifdef __x86_64__
    if (instruction_set() == "avx512") return &cpu::avx512::kRowKernels;
    if (instruction_set() == "avx2") return &cpu::avx2::kRowKernels;
#endif
    return &cpu::baseline::kRowKernels;
  }();
  return *chosen;
}
