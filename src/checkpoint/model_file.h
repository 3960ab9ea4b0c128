// The `model` file of a checkpoint: dense tensors, and a JSON document that names them.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/tensor_file.h"
#include "keyrow/frontend/checkpoint_steps.h"
#include "keyrow/tensor.h"

namespace keyrow::checkpoint {

// Throws if a tensor's bytes do not fit its shape.
void write_model_file(CheckpointWriter& writer, const Tensors& tensors);

struct ModelContents {
  Tensors tensors;
  std::vector<std::string> others;  // The names of the entries that are not tensors.
};

ModelContents read_model_file(const TensorReader& file);

}  // namespace keyrow::checkpoint
