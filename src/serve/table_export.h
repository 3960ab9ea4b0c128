// Writes one table of an export: all of it, or how it differs from the earlier version.
#pragma once

#include <string>

#include "checkpoint/directory.h"
#include "keyrow/serve/export_writer.h"
#include "serve/export_manifest.h"

namespace keyrow::serve {

// Writes at most one file, of this name. `old` is the earlier version's table, or null; if its
// files are damaged, none is kept.
TableEntry export_table(checkpoint::Directory& directory, const std::string& file_name,
                        const TableSource& source, const TableEntry* old);

}  // namespace keyrow::serve
