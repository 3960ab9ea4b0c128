// Keyrow's ops, each group in the file of its name.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernel.h"

namespace keyrow::tensorflow {

std::vector<OpDefinition> lookup_ops();
std::vector<OpDefinition> row_ops();
std::vector<OpDefinition> step_ops();

// Is told the names of the tables in which a step has skipped updates, on that step's thread.
using SkipListener = std::function<void(const std::vector<std::string>&)>;
void set_skip_listener(SkipListener listener);

// Registers all ops with the TensorFlow that is loaded, once, and returns their names.
std::vector<std::string> register_ops();

}  // namespace keyrow::tensorflow
