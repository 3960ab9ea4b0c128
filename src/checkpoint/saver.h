// One save: new files beside the old checkpoint, and then a new manifest in place of the old one.
#pragma once

#include <memory>
#include <optional>

#include "checkpoint/tensor_file.h"
#include "keyrow/checkpoint.h"

namespace keyrow::checkpoint {

// Unless commit() is reached, it takes its files away again.
class Saver {
 public:
  explicit Saver(std::shared_ptr<Directory> directory);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

  // A file other than the tables'. `role` has lower-case letters. The data is copied before it is
  // hashed, so another thread that writes to it cannot spoil the checksum.
  void begin_file(const std::string& role, const std::vector<TensorInfo>& tensors);
  void append(std::string_view bytes);
  void end_file();

  void write_tables(std::span<const CheckpointTable> tables, bool incremental);
  void commit();

 private:
  void remove_all_but(const Manifest* kept) noexcept;

  std::shared_ptr<Directory> directory_;
  std::optional<Manifest> old_;
  Manifest manifest_;
  std::string role_;
  std::optional<TensorWriter> file_;
  bool committing_ = false;
};

// As the public save() does it.
void save_to(std::shared_ptr<Directory> directory, std::span<const CheckpointTable> tables,
             const SaveOptions& options);

// Throws if a table, or a table's module and name, comes twice.
void check_distinct(const char* operation, std::span<const CheckpointTable> tables);

}  // namespace keyrow::checkpoint
