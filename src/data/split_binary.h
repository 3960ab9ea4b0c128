// Reads NVIDIA DLRM's split-binary files: raw little-endian arrays without a header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "keyrow/arrays.h"

namespace keyrow::data {

// One open file. Any number of threads may read it at once.
class BinaryColumn {
 public:
  // `dtype` is NumPy's kind and size, such as "i4", "u2", "f2" or "b1".
  BinaryColumn(std::filesystem::path path, std::string dtype);
  BinaryColumn(const BinaryColumn&) = delete;
  BinaryColumn& operator=(const BinaryColumn&) = delete;
  ~BinaryColumn();

  // The elements from `first` on, as Key or float.
  template <class T>
  void read(std::uint64_t first, std::span<T> values) const;

 private:
  template <class Stored, class T>
  void read_as(std::uint64_t first, std::span<T> values) const;

  std::filesystem::path path_;
  std::string dtype_;
  int descriptor_;
};

// Row c of `keys` comes from column c.
void read_categorical(std::span<const BinaryColumn* const> columns, std::uint64_t first,
                      MatrixView<Key> keys);

// Any value but zero is 1.
void read_binary_labels(const BinaryColumn& column, std::uint64_t first, std::span<float> labels);

}  // namespace keyrow::data
