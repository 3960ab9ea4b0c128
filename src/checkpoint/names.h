// The names of a checkpoint's files.
//
// Each save has an id, which ends in a checksum of its own start. So a name alone tells whether
// Keyrow made the file, even an empty one that a crash has left.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keyrow::checkpoint {

constexpr const char* kManifestName = "keyrow.json";
constexpr const char* kLockName = ".keyrow.lock";
constexpr const char* kDocument = "__json__";  // The tensor that holds a file's JSON document.

std::string hex(std::uint64_t value);  // 16 digits.

std::string new_save_id();

// `suffix` has lower-case letters, digits and hyphens.
std::string tensor_file_name(const std::string& id, const std::string& suffix);
std::string draft_manifest_name(const std::string& id);

// Whether the name is a save's id, any lower-case letters, digits and hyphens, and this extension.
bool is_saved_file(std::string_view name, std::string_view extension);

// Whether tensor_file_name() or draft_manifest_name() made this name.
bool is_checkpoint_file(std::string_view name);

// The id of the save that gave a file this name.
std::string_view save_id_of(std::string_view name);

}  // namespace keyrow::checkpoint
