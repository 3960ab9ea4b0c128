#include "checkpoint/header.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/parallel.h"
#include "checkpoint/json.h"

namespace keyrow::checkpoint {
namespace {

constexpr std::size_t kLengthBytes = 8;
constexpr std::uint64_t kLargest = std::uint64_t{1} << 62;

struct DTypeInfo {
  std::string_view name;
  std::uint64_t bytes;
};

// In the order of DType.
constexpr std::array<DTypeInfo, 15> kDTypeInfos = {{{"BOOL", 1},
                                                    {"U8", 1},
                                                    {"I8", 1},
                                                    {"F8_E4M3", 1},
                                                    {"F8_E5M2", 1},
                                                    {"U16", 2},
                                                    {"I16", 2},
                                                    {"F16", 2},
                                                    {"BF16", 2},
                                                    {"U32", 4},
                                                    {"I32", 4},
                                                    {"F32", 4},
                                                    {"U64", 8},
                                                    {"I64", 8},
                                                    {"F64", 8}}};

}  // namespace

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeInfos, name, &DTypeInfo::name);
  if (found == kDTypeInfos.end()) throw Malformed("a tensor has an unknown dtype");
  return static_cast<DType>(found - kDTypeInfos.begin());
}

std::string_view dtype_name(DType dtype) { return kDTypeInfos.at(static_cast<int>(dtype)).name; }

std::uint64_t dtype_bytes(DType dtype) { return kDTypeInfos.at(static_cast<int>(dtype)).bytes; }

std::string write_header(const std::vector<TensorInfo>& tensors) {
  Json::Object entries;
  std::uint64_t end = 0;
  for (const TensorInfo& tensor : tensors) {
    const std::uint64_t begin = std::exchange(end, end + tensor.bytes());
    entries.emplace_back(
        tensor.name, Json::Object{{"dtype", tensor.dtype},
                                  {"shape", Json::Array(tensor.shape.begin(), tensor.shape.end())},
                                  {"data_offsets", Json::Array{begin, end}}});
  }
  std::string header = std::string(kLengthBytes, '\0') + Json(std::move(entries)).dump();
  header.resize(round_up(header.size(), 8), ' ');
  const std::uint64_t length = header.size() - kLengthBytes;
  std::memcpy(header.data(), &length, kLengthBytes);
  parse_header(header, header.size() + end);  // What is written must be readable.
  return header;
}

std::size_t header_bytes(std::string_view start, std::uint64_t file_bytes) {
  if (std::min<std::uint64_t>(start.size(), file_bytes) < kLengthBytes)
    throw Malformed("it has no header");
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > std::min<std::uint64_t>(Json::kMaxBytes, file_bytes - kLengthBytes)) {
    throw Malformed("its header claims " + std::to_string(length) + " bytes");
  }
  return kLengthBytes + length;
}

std::vector<TensorInfo> parse_header(std::string_view header, std::uint64_t file_bytes) {
  if (header_bytes(header, file_bytes) != header.size()) throw Malformed("its header is cut short");
  std::vector<TensorInfo> tensors;
  const Json entries = Json::parse(header.substr(kLengthBytes));
  for (const auto& [name, entry] : entries.members()) {
    if (name == "__metadata__") continue;
    TensorInfo& tensor = tensors.emplace_back(TensorInfo{name, entry["dtype"].text(), {}});
    for (const Json& size : entry["shape"].items())
      tensor.shape.push_back(size.number<std::uint64_t>());
    const Json::Array& range = entry["data_offsets"].items();
    if (range.size() != 2) throw Malformed("a tensor does not have two offsets");
    const auto begin = range[0].number<std::uint64_t>();
    if (begin > kLargest || range[1].number<std::uint64_t>() != begin + tensor.bytes()) {
      throw Malformed("a tensor's offsets do not fit its shape");
    }
    tensor.offset = header.size() + begin;
  }
  std::ranges::sort(tensors, {},
                    [](const TensorInfo& t) { return std::pair(t.offset, t.bytes()); });
  std::uint64_t end = header.size();
  for (const TensorInfo& tensor : tensors) {
    if (tensor.offset != end) throw Malformed("its tensors overlap or leave a gap");
    end += tensor.bytes();
  }
  if (end != file_bytes) throw Malformed("its tensors do not fill it");
  return tensors;
}

}  // namespace keyrow::checkpoint

std::uint64_t keyrow::TensorInfo::bytes() const {
  using namespace checkpoint;
  std::uint64_t total = dtype_bytes(dtype_named(dtype));
  for (const std::uint64_t size : shape) {
    if (__builtin_mul_overflow(total, std::max<std::uint64_t>(size, 1), &total) ||
        total > kLargest) {
      throw Malformed("a tensor's shape is too large");
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : total;
}
