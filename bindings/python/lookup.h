// The forms in which Python passes features, batches and gradients.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "keyrow/lookup.h"

namespace keyrow::bindings {

// Made once per module and order of inputs, so that a call converts one object, not one per table.
struct Features {
  std::vector<Feature> list;
};

// Keys, bags, their format, the numbers of inputs and of samples, weights, and ids per input.
using Batch = std::tuple<Array, std::optional<Array>, BagFormat, std::size_t, std::size_t,
                         std::optional<Array>, std::vector<std::size_t>>;
JaggedBatch view_of(const Batch& arrays);

// A gradient comes as an address, rows, columns and stride: DLPack would ask torch for write
// access, which copies a copy-on-write tensor.
using RawMatrix = std::tuple<std::uintptr_t, std::size_t, std::size_t, std::size_t>;
MatrixView<const float> view_of(const RawMatrix& matrix);

std::vector<MatrixView<float>> outputs_of(const std::vector<MutableArray>& arrays);

// An owner that holds a reference to the Python object; null for None.
std::shared_ptr<const void> keep_alive(nb::handle object);

}  // namespace keyrow::bindings
