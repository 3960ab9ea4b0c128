// Follows the engine's choice of instruction set.
#include "keyrow/runtime.h"
#include "learn/kernels.h"

namespace keyrow::cpu {
namespace baseline {
extern const learn::Kernels kLearnKernels;
}
namespace avx2 {
extern const learn::Kernels kLearnKernels;
}
namespace avx512 {
extern const learn::Kernels kLearnKernels;
}
}  // namespace keyrow::cpu

const keyrow::learn::Kernels& keyrow::learn::kernels() {
  static const Kernels* const chosen = [] {
#ifdef __x86_64__
    if (instruction_set() == "avx512") return &cpu::avx512::kLearnKernels;
    if (instruction_set() == "avx2") return &cpu::avx2::kLearnKernels;
#endif
    return &cpu::baseline::kLearnKernels;
  }();
  return *chosen;
}
