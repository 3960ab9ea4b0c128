// The CPU's side of backend/routing.h for lookups by rows.
#pragma once

#include "backend/routing.h"

namespace keyrow::cpu {

std::unique_ptr<DeviceRoute> route(const RouteRequest& request);

std::vector<bool> has_few_keys(const RouteRequest& request, std::span<const std::size_t> limits);

}  // namespace keyrow::cpu
