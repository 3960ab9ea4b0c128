// write_export() of keyrow/serve/export_writer.h, on a Directory that tests can replace.
#pragma once

#include "checkpoint/directory.h"
#include "keyrow/serve/export_writer.h"

namespace keyrow::serve {

ExportResult write_export_to(checkpoint::Directory& directory, std::span<const TableSource> tables,
                             const Tensors& tensors, std::string_view metadata);

}  // namespace keyrow::serve
