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

  const std::filesystem::path& path() const { return path_; }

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

struct BinaryBatch {
  std::span<float> labels;          // Any value but zero gives 1.
  std::span<float> dense;           // Row by row.
  std::span<Key> keys;              // Feature by feature.
  std::span<std::int32_t> lengths;  // A 1 for each key.
  bool must_be_finite;
};

// Reads the rows from `first` on. `columns` are the labels, the numbers if any, and the features.
void read_batch(std::span<const BinaryColumn* const> columns, std::uint64_t first,
                const BinaryBatch& batch);

}  // namespace keyrow::data
