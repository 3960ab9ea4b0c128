// The records of a table's files: a key and its row, in the table's format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "keyrow/serve/export.h"

namespace keyrow::serve {

constexpr std::size_t kMaxExportedDim = 65'536;

// Throws std::invalid_argument unless an export can hold such a table.
void check_spec(const TableSpec& spec);

// A multiple of 4.
std::size_t record_bytes(const TableSpec& spec);

// Whether one table's records can be read as the other's.
bool have_same_records(const TableSpec& a, const TableSpec& b);

// Writes all record_bytes(). Throws std::invalid_argument if the format cannot hold a value.
void encode_record(const TableSpec& spec, Key key, const float* row, char* record);

// A tombstone says that its key has been removed. Its row starts with 32 ones, which in every
// format are a NaN.
void encode_tombstone(const TableSpec& spec, Key key, char* record);

inline bool is_tombstone(const char* record) {
  return std::memcmp(record + sizeof(Key), "\xff\xff\xff\xff", 4) == 0;
}

inline Key key_of(const char* record) {
  Key key = 0;
  std::memcpy(&key, record, sizeof key);
  return key;
}

}  // namespace keyrow::serve
