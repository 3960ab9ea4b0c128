// Compiled once per instruction set.
#include "cpu/kernels/find.h"
#include "cpu/kernels/gather.h"
#include "cpu/kernels/interaction.h"
#include "cpu/kernels/pool.h"
#include "cpu/kernels/rows.h"
#include "cpu/kernels/scatter.h"
#include "cpu/kernels/sum.h"
#include "cpu/kernels/update.h"

namespace keyrow::cpu::KEYROW_ISA {

extern const Kernels kKernels;
constinit const Kernels kKernels = {.name = KEYROW_ISA_NAME,
                                    .find = find,
                                    .pool = pool,
                                    .scatter = scatter,
                                    .sum = sum,
                                    .update = update,
                                    .initialize = initialize,
                                    .write = write,
                                    .dot = dot,
                                    .gather = gather,
                                    .clear = clear,
                                    .interact = interact,
                                    .interaction_gradient = interaction_gradient};

}  // namespace keyrow::cpu::KEYROW_ISA
