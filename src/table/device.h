// From a device to its back end.
#pragma once

#include <string>

#include "backend/backend.h"
#include "keyrow/device.h"

namespace keyrow {

const Backend& backend_of(Device device);

// As PyTorch writes it.
std::string name_of(Device device);

}  // namespace keyrow
