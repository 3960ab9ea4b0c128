// From a device to its router, and the checks that come before a router sees the caller's arrays.
#pragma once

#include <initializer_list>
#include <span>

#include "backend/routing.h"
#include "keyrow/lookup.h"

namespace keyrow::shard {

const Router& router_of(Device device);

// The device of the features' tables, which must be the same for all.
Device device_of(std::span<const Feature> features);

// Throws if the device is the CPU and one of the arrays is on a GPU.
void check_reachable(Device device, std::initializer_list<const void*> arrays);
void check_reachable(Device device, const JaggedBatch& batch);

}  // namespace keyrow::shard
