// Between the engine's tensors and NumPy's arrays, without copies.
#pragma once

#include <map>
#include <string>

#include "arrays.h"
#include "keyrow/tensor.h"

namespace keyrow::bindings {

using HostArrays = std::map<std::string, nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>;

// Both take float32, float64, uint8, int32 and int64. These tensors have no owners.
Tensors tensors_of(const HostArrays& arrays);
// The arrays are read-only, and keep the tensors' owners.
nb::dict arrays_of(const Tensors& tensors);

}  // namespace keyrow::bindings
