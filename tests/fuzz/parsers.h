// Gives any bytes to each parser of checkpoints and exports. What they accept must be sound, and
// must survive being written and read again.
#pragma once

#include <cstdlib>
#include <string>

#include "checkpoint/json.h"
#include "checkpoint/manifest.h"
#include "serve/export_manifest.h"

namespace keyrow::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

template <class Parse, class Check>
void if_accepted(const Parse& parse, const Check& check) {
  std::optional<decltype(parse())> value;
  try {
    value = parse();
  } catch (const checkpoint::Malformed&) {
    return;
  }
  check(*value);
}

inline void parse_as_export(const std::string& bytes) {
  using namespace serve;
  for (const std::string& text : {bytes, kExportFormat.seal(bytes)}) {
    if_accepted([&] { return parse_export_manifest(text); },
                [](const ExportManifest& manifest) {
                  require(parse_export_manifest(write_export_manifest(manifest)) == manifest);
                  for (const BlockFileRecord* file : manifest.files()) {
                    require(file->name.find('/') == std::string::npos);
                    require(file->payload % 8 == 0 && file->bytes() >> 60 == 0);
                  }
                });
  }
}

inline void parse_all_ways(const std::string& bytes) {
  using namespace checkpoint;
  parse_as_export(bytes);
  if_accepted([&] { return Json::parse(bytes); },
              [](const Json& json) { require(Json::parse(json.dump(2)).dump() == json.dump()); });

  for (const std::string& text : {bytes, seal(bytes)}) {
    if_accepted([&] { return parse_manifest(text); },
                [](const Manifest& manifest) {
                  const std::string again = write_manifest(manifest);
                  require(write_manifest(parse_manifest(again)) == again);
                  for (const FileRecord* file : manifest.all_files()) {
                    require(file->name.find('/') == std::string::npos);
                  }
                });
  }

  // The last number in the text is a good guess at the size of the data.
  const std::size_t end = bytes.find_last_of("0123456789");
  const std::size_t data =
      std::strtoull(bytes.c_str() + (bytes.find_last_not_of("0123456789", end) + 1), nullptr, 10);
  const std::uint64_t length = bytes.size();
  const std::string framed = std::string(reinterpret_cast<const char*>(&length), 8) + bytes;
  for (const std::string& header : {bytes, framed}) {
    const std::uint64_t size = header.size() + data;
    if_accepted([&] { return parse_header(header, size); },
                [&](const std::vector<TensorInfo>& tensors) {
                  for (const TensorInfo& tensor : tensors) {
                    require(tensor.offset >= header.size() && tensor.offset <= size &&
                            tensor.bytes() <= size - tensor.offset);
                  }
                });
  }
}

}  // namespace keyrow::fuzz
