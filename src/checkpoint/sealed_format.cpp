#include "checkpoint/sealed_format.h"

#include <charconv>

#include "base/xxh64.h"
#include "checkpoint/names.h"

namespace keyrow::checkpoint {
namespace {

std::string text_before_version(std::string_view name) {
  return R"({"format": ")" + std::string(name) + R"(", "version": )";
}

}  // namespace

std::string SealedFormat::seal(std::string_view body) const {
  return text_before_version(name) + std::to_string(version) + R"(, "xxh64": ")" +
         hex(xxh64(body)) + "\",\n" + std::string(body);
}

std::string SealedFormat::write(const Json& object, int lines) const {
  return seal(object.dump(lines).substr(2) + "\n");  // The first line has the opening brace.
}

bool SealedFormat::is_named_in(std::string_view text) const {
  return text.substr(0, 256).find(name) != std::string_view::npos;
}

void SealedFormat::check(std::string_view text) const {
  if (!is_named_in(text)) throw Malformed("is not a Keyrow manifest, or its start is damaged");
  std::uint64_t found = 0;
  if (const std::string start = text_before_version(name); text.starts_with(start))
    std::from_chars(text.begin() + start.size(), text.end(), found);
  if (found > version) {
    throw Malformed("has format version " + std::to_string(found) +
                    ", and this Keyrow reads up to " + std::to_string(version) +
                    "; install a newer one");
  }
  if (seal(text.substr(text.find('\n') + 1)) != text) {
    throw Malformed("is damaged, cut short or edited: it does not match its checksum");
  }
}

}  // namespace keyrow::checkpoint
