// This process's place in a job with several workers.
#pragma once

#include "keyrow/shard/worker.h"

namespace keyrow::tensorflow {

// Makes the Worker that the ops use. A process has one, which lives as long as it does.
shard::Worker& start_worker(int rank, int ranks, double timeout);

}  // namespace keyrow::tensorflow
