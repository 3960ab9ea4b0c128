// Process-wide settings.
#pragma once

#include <string_view>

namespace keyrow {

// The number of threads that a call from this thread may use. It is OpenMP's setting, and so
// follows OMP_NUM_THREADS and torch.set_num_threads; in a forked child it is 1.
int num_threads();
void set_num_threads(int threads);

// "baseline", "avx2" or "avx512": the widest that the processor has, unless the environment
// variable KEYROW_ISA names one. Throws std::invalid_argument if that one cannot run here.
std::string_view instruction_set();

}  // namespace keyrow
