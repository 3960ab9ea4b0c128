// Keeps OpenMP's idle threads from spinning.
#pragma once

namespace keyrow {

// Gives the calling thread an OpenMP team that outnumbers the processors, and that sleeps until
// this thread ends. While libgomp has more threads than processors, an idle one spins 100 times
// before it sleeps, and not 300,000 times: see GOMP_SPINCOUNT in its manual.
void start_spare_threads();

}  // namespace keyrow
