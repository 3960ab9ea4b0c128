#include "cpu/prefetch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace keyrow::cpu {
namespace {

bool is_zen5_or_later() noexcept {
#ifdef __x86_64__
  constexpr unsigned kZen5Family = 0x1a;
  unsigned version = 0;
  unsigned unused = 0;
  __builtin_cpu_init();
  return __builtin_cpu_is("amd") && __get_cpuid(1, &version, &unused, &unused, &unused) != 0 &&
         (version >> 8 & 0xf) + (version >> 20 & 0xff) >= kZen5Family;
#else
  return false;
#endif
}

}  // namespace

const bool kPrefetchIntoL1 = is_zen5_or_later();

}  // namespace keyrow::cpu
