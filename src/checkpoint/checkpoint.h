// save() and load() of keyrow/checkpoint.h, on a Directory that tests can replace.
#pragma once

#include <memory>

#include "checkpoint/directory.h"
#include "keyrow/checkpoint.h"

namespace keyrow::checkpoint {

void save_to(std::shared_ptr<Directory> directory, std::span<const CheckpointTable> tables,
             const SaveOptions& options);

LoadResult load_from(std::shared_ptr<const Directory> directory,
                     std::span<const CheckpointTable> tables, const LoadOptions& options);

}  // namespace keyrow::checkpoint
