// Chooses the instruction set, once.
#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "cpu/kernels.h"
#include "keyrow/runtime.h"

namespace keyrow::cpu {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

namespace {

// From the narrowest to the widest.
std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable = {&baseline::kKernels};
#ifdef __x86_64__
  // Every processor with AVX2 and BMI2 also has the BMI1, F16C and FMA that these kernels use.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    usable.push_back(&avx2::kKernels);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      usable.push_back(&avx512::kKernels);
    }
  }
#endif
  return usable;
}

const Kernels& choose() {
  const std::vector<const Kernels*> usable = usable_kernels();
  const char* wanted = std::getenv("KEYROW_ISA");
  if (wanted == nullptr || *wanted == '\0') return *usable.back();
  std::string names;
  for (const Kernels* candidate : usable) {
    if (std::string_view(candidate->name) == wanted) return *candidate;
    names += (names.empty() ? "" : ", ") + std::string(candidate->name);
  }
  fail("dispatch", "KEYROW_ISA = '", wanted, "' must be one that this processor runs: ", names);
}

}  // namespace

const Kernels& kernels() {
  static const Kernels& chosen = choose();
  return chosen;
}

}  // namespace keyrow::cpu

std::string_view keyrow::instruction_set() { return cpu::kernels().name; }
