// The implementation of CheckpointWriter, on a Directory that tests can replace.
#pragma once

#include <memory>
#include <optional>
#include <set>

#include "checkpoint/file_checker.h"
#include "checkpoint/tensor_file.h"
#include "keyrow/frontend/checkpoint_steps.h"

namespace keyrow::checkpoint {

class Saver final : public CheckpointWriter {
 public:
  explicit Saver(std::shared_ptr<Directory> directory, int ranks = 1);
  Saver(std::shared_ptr<Directory> directory, const std::string& id, int rank, int ranks);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver() override;

  const std::string& id() const override { return manifest_.id; }
  void begin_increment(std::span<const CheckpointTable> tables,
                       const std::set<std::string>& roles) override;
  std::vector<bool> can_extend(std::span<const CheckpointTable> tables) override;
  void begin_file(const std::string& role, const std::vector<TensorInfo>& tensors) override;
  void append(std::string_view bytes) override;
  void end_file() override;
  void write_tables(std::span<const CheckpointTable> tables,
                    const std::vector<bool>& incremental) override;
  std::string hand_over() override;
  void merge(std::string_view handed_over) override;
  void commit() override;

 private:
  bool writes(const CheckpointTable& entry) const;
  void stamp_new_parts();
  void remove_all_but(const Manifest* kept) noexcept;

  std::shared_ptr<Directory> directory_;
  int rank_ = 0;
  int ranks_;
  std::optional<Manifest> old_;
  FileChecker checker_ = FileChecker(*directory_);
  Manifest manifest_;
  std::map<std::pair<std::string, std::string>, std::size_t> order_;  // By module and name.
  std::string role_;
  std::optional<TensorWriter> file_;
  bool committing_ = false;
};

// Throws if a table, or a table's module and name, comes twice.
void check_distinct(const char* operation, std::span<const CheckpointTable> tables);

}  // namespace keyrow::checkpoint
