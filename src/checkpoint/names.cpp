#include "checkpoint/names.h"

#include <random>

#include "base/xxh64.h"

namespace keyrow::checkpoint {
namespace {

constexpr std::size_t kIdLength = 24;

std::string id_from(std::string_view start) {
  return std::string(start) + hex(xxh64("keyrow" + std::string(start))).substr(0, 8);
}

}  // namespace

std::string hex(std::uint64_t value) {
  std::string digits(16, '0');
  for (int i = 0; i < 16; ++i) digits[15 - i] = "0123456789abcdef"[value >> 4 * i & 0xf];
  return digits;
}

std::string new_save_id() {
  std::random_device source;
  return id_from(hex(std::uniform_int_distribution<std::uint64_t>()(source)));
}

std::string tensor_file_name(const std::string& id, const std::string& suffix) {
  return id + "-" + suffix + ".safetensors";
}

std::string draft_manifest_name(const std::string& id) { return id + ".draft"; }

std::string_view save_id_of(std::string_view name) { return name.substr(0, kIdLength); }

bool is_saved_file(std::string_view name, std::string_view extension) {
  if (name.size() <= kIdLength || name.size() > 100 ||
      !name.starts_with(id_from(name.substr(0, 16))))
    return false;
  if (name.find_first_not_of("0123456789abcdef") != kIdLength) return false;
  name.remove_prefix(kIdLength);
  const std::size_t end = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-");
  return end != std::string_view::npos && name.substr(end) == extension;
}

bool is_checkpoint_file(std::string_view name) {
  return is_saved_file(name, ".safetensors") ||
         (is_saved_file(name, ".draft") && name[kIdLength] == '.');
}

}  // namespace keyrow::checkpoint
