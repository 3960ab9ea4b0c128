#include "checkpoint/directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace keyrow::checkpoint {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refused(const fs::path& path, const char* action, int error = errno) {
  throw std::system_error(error, std::generic_category(), path.string() + ": cannot " + action);
}

template <class Call>
auto uninterrupted(const Call& call) {
  for (;;) {
    if (const auto result = call(); result >= 0 || errno != EINTR) return result;
  }
}

class Descriptor {
 public:
  // Without O_NONBLOCK, opening a pipe would hang.
  Descriptor(int directory, const char* name, int flags)
      : number_(uninterrupted(
            [&] { return openat(directory, name, flags | O_CLOEXEC | O_NONBLOCK, 0666); })) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int operator*() const { return number_; }

 private:
  int number_;
};

class PosixInput final : public InputFile {
 public:
  PosixInput(Descriptor file, fs::path path) : file_(std::move(file)), path_(std::move(path)) {
    struct stat status = {};
    if (fstat(*file_, &status) != 0) refused(path_, "read it");
    size_ = S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  std::uint64_t size() const override { return size_; }

  std::size_t read(std::uint64_t offset, std::span<char> bytes) const override {
    std::size_t done = 0;
    while (done < bytes.size()) {
      const ssize_t count = uninterrupted(
          [&] { return pread(*file_, bytes.data() + done, bytes.size() - done, offset + done); });
      if (count < 0) refused(path_, "read it");
      if (count == 0) break;
      done += count;
    }
    return done;
  }

 private:
  Descriptor file_;
  fs::path path_;
  std::uint64_t size_;
};

class PosixOutput final : public OutputFile {
 public:
  PosixOutput(Descriptor file, fs::path path) : file_(std::move(file)), path_(std::move(path)) {}

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t count =
          uninterrupted([&] { return write(*file_, bytes.data(), bytes.size()); });
      if (count < 0) refused(path_, "write it");
      bytes.remove_prefix(count);
      size_ += count;
    }
    // The disk works while the next bytes are made. It is a hint: sync() reports any failure.
    constexpr std::uint64_t kBatch = 8 << 20;
    if (const std::uint64_t end = size_ / kBatch * kBatch; end > started_) {
      sync_file_range(*file_, started_, end - started_, SYNC_FILE_RANGE_WRITE);
      started_ = end;
    }
  }

  void sync() override {
    if (uninterrupted([&] { return fsync(*file_); }) != 0) refused(path_, "write it");
  }

 private:
  Descriptor file_;
  fs::path path_;
  std::uint64_t size_ = 0;
  std::uint64_t started_ = 0;
};

void sync_directory(int directory, const fs::path& path) {
  // Some file systems cannot sync a directory, and say so with EINVAL.
  if (uninterrupted([&] { return fsync(directory); }) != 0 && errno != EINVAL)
    refused(path, "sync it");
}

void make_directories(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) return;
  const fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
  if (parent != path) make_directories(parent);
  if (mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) refused(path, "make this directory");
  const Descriptor above(AT_FDCWD, parent.c_str(), O_RDONLY | O_DIRECTORY);
  if (*above >= 0) sync_directory(*above, parent);
}

class PosixDirectory final : public Directory {
 public:
  PosixDirectory(fs::path path, Use use)
      : path_(std::move(path)), self_(AT_FDCWD, path_.c_str(), O_RDONLY | O_DIRECTORY) {
    if (*self_ < 0) refused(path_, "open it as a checkpoint's directory");
    // A file system without locks can still be used, by one process at a time.
    if (use != Use::kJoin && flock(*self_, use == Use::kSave ? LOCK_EX : LOCK_SH) != 0 &&
        errno == EINTR)
      refused(path_, "lock it");
  }
  // A forked child shares the lock, so closing would not release it.
  ~PosixDirectory() override {
    if (getpid() == process_) flock(*self_, LOCK_UN);
  }

  std::string path_of(const std::string& name) const override { return path_ / name; }

  std::vector<std::string> list() const override {
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(absolute_)) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  std::unique_ptr<InputFile> read(const std::string& name) const override {
    Descriptor file(*self_, name.c_str(), O_RDONLY);
    if (const int error = errno; *file < 0 && error != ENOENT)
      refused(path_ / name, "read it", error);
    return *file < 0 ? nullptr : std::make_unique<PosixInput>(std::move(file), path_ / name);
  }

  std::unique_ptr<OutputFile> create(const std::string& name) override {
    Descriptor file(*self_, name.c_str(), O_WRONLY | O_CREAT | O_EXCL);
    if (const int error = errno; *file < 0) refused(path_ / name, "write it", error);
    return std::make_unique<PosixOutput>(std::move(file), path_ / name);
  }

  void rename(const std::string& from, const std::string& to) override {
    if (renameat(*self_, from.c_str(), *self_, to.c_str()) != 0) refused(path_ / to, "replace it");
  }

  void remove(const std::string& name) override {
    if (unlinkat(*self_, name.c_str(), 0) != 0) refused(path_ / name, "remove it");
  }

  void sync() override { sync_directory(*self_, path_); }

 private:
  fs::path path_;
  fs::path absolute_ = fs::absolute(path_);
  Descriptor self_;
  pid_t process_ = getpid();
};

}  // namespace

std::unique_ptr<Directory> Directory::open(const fs::path& path, Use use) {
  if (path.empty()) fail(use == Use::kLoad ? "load" : "save", "the path is empty");
  if (use == Use::kSave) make_directories(path);
  return std::make_unique<PosixDirectory>(path, use);
}

}  // namespace keyrow::checkpoint
