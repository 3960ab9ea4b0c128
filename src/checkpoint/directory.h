// All file access of checkpoints and exports, behind an interface through which tests inject
// faults. Failures are std::system_error. Different files may be used from different threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keyrow::checkpoint {

class InputFile {
 public:
  virtual ~InputFile() = default;

  virtual std::uint64_t size() const = 0;
  // A number that any later change to the file changes; or nothing, if that cannot be promised.
  virtual std::optional<std::uint64_t> stamp() const = 0;
  // Returns the bytes read, fewer than asked only at the end of the file. It is thread-safe.
  virtual std::size_t read(std::uint64_t offset, std::span<char> bytes) const = 0;
  // All bytes of a file that is not empty. They outlive this object, and the file's name.
  virtual std::shared_ptr<const char> map() const = 0;
};

class OutputFile {
 public:
  virtual ~OutputFile() = default;

  virtual void append(std::string_view bytes) = 0;
  // Makes the contents survive a crash, but not yet the name.
  virtual void sync() = 0;
};

// While one is open for saving, no other is open for the same path.
class Directory {
 public:
  // kUnlocked is for taking part in the save of another process, which holds the lock, and for
  // readers that must not wait for a save.
  enum class Use : std::uint8_t { kLoad, kSave, kUnlocked };

  // For saving, it is made if need be.
  static std::unique_ptr<Directory> open(const std::filesystem::path& path, Use use);

  virtual ~Directory() = default;

  // For messages.
  virtual std::string path_of(const std::string& name) const = 0;

  virtual std::vector<std::string> list() const = 0;
  virtual std::unique_ptr<InputFile> read(const std::string& name) const = 0;  // Null if absent.
  virtual std::unique_ptr<OutputFile> create(const std::string& name) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  virtual void remove(const std::string& name) = 0;
  // Makes all changes of names so far survive a crash.
  virtual void sync() = 0;
};

}  // namespace keyrow::checkpoint
