// The first line of a manifest, which names its format and version and has the checksum of the
// rest.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "checkpoint/json.h"

namespace keyrow::checkpoint {

struct SealedFormat {
  std::string_view name;
  std::uint64_t version;

  // Puts the first line before the rest of a manifest.
  std::string seal(std::string_view body) const;
  // The manifest that has this object's members. `lines` is as for Json::dump.
  std::string write(const Json& object, int lines) const;

  // Whether this text starts as the manifests of all versions do.
  bool is_named_in(std::string_view text) const;
  // Throws Malformed, whose text follows the file's name in a message.
  void check(std::string_view text) const;
};

}  // namespace keyrow::checkpoint
