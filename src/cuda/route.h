// A GPU's side of backend/routing.h for lookups by rows.
#pragma once

#include "backend/routing.h"
#include "cuda/call.h"

namespace keyrow::gpu {

// It waits once, and reads back one number for each rank and group.
std::unique_ptr<DeviceRoute> route(const Call& call, const RouteRequest& request);

}  // namespace keyrow::gpu
