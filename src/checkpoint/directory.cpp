#include "checkpoint/directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <ctime>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "checkpoint/names.h"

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

std::chrono::nanoseconds duration_of(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// The clock from which files take their times. It ticks every few milliseconds.
std::chrono::nanoseconds file_clock() {
  timespec now = {};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return duration_of(now);
}

class PosixInput final : public InputFile {
 public:
  PosixInput(Descriptor file, fs::path path) : file_(std::move(file)), path_(std::move(path)) {
    struct stat status = {};
    if (fstat(*file_, &status) != 0) refused(path_, "read it");
    size_ = S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  std::uint64_t size() const override { return size_; }

  // The time of the latest change. A second change within the same tick would leave it as it is.
  std::optional<std::uint64_t> stamp() const override {
    using std::chrono::milliseconds;
    struct stat status = {};
    if (fstat(*file_, &status) != 0) refused(path_, "read it");
    const auto changed = duration_of(status.st_ctim);
    // Some file systems keep times only to one or two seconds.
    const auto settled = changed + milliseconds(status.st_ctim.tv_nsec == 0 ? 2000 : 0);
    // A larger file takes longer to verify than a tick lasts.
    constexpr std::uint64_t kWorthWaiting = 16 << 20;
    for (int waits = 0; size_ >= kWorthWaiting && waits < 20 && file_clock() <= settled; ++waits)
      std::this_thread::sleep_for(milliseconds(1));
    if (file_clock() <= settled) return std::nullopt;
    return changed.count();
  }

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

  std::shared_ptr<const char> map() const override {
    void* const data = mmap(nullptr, size_, PROT_READ, MAP_SHARED, *file_, 0);
    if (data == MAP_FAILED) refused(path_, "map it");
    return {static_cast<const char*>(data),
            [data, size = size_](const char*) { munmap(data, size); }};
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
    // Starts the write-back while the next bytes are produced. It is a hint: sync() reports any
    // failure.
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

// A forked child shares a lock, so closing the descriptor would not release it.
class Lock {
 public:
  explicit Lock(Descriptor file) : file_(std::move(file)) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (*file_ >= 0 && getpid() == process_) flock(*file_, LOCK_UN);
  }

  // Waits for the lock. Returns 0, or else the number of the error.
  int take(int kind) const { return flock(*file_, kind) == 0 ? 0 : errno; }

 private:
  Descriptor file_;
  pid_t process_ = getpid();
};

// NFS locks only regular files, and for a writer only those that are open for writing.
Descriptor open_lock_file(int directory, const fs::path& path, Directory::Use use) {
  const bool saves = use == Directory::Use::kSave;
  Descriptor file(directory, kLockName, (saves ? O_RDWR | O_CREAT : O_RDONLY) | O_NOFOLLOW);
  const int error = errno;
  if (*file >= 0 || !saves) return file;
  Descriptor of_another_user(directory, kLockName, O_RDONLY | O_NOFOLLOW);
  if (*of_another_user < 0) refused(path / kLockName, "write it", error);
  return of_another_user;
}

class PosixDirectory final : public Directory {
 public:
  PosixDirectory(fs::path path, Use use)
      : path_(std::move(path)), self_(AT_FDCWD, path_.c_str(), O_RDONLY | O_DIRECTORY) {
    if (*self_ < 0) refused(path_, "open it as a directory");
    if (use == Use::kUnlocked) return;
    // Two saves at once would remove each other's files. A load changes no file and verifies what
    // it reads, so it goes on where there are no locks.
    const int kind = use == Use::kSave ? LOCK_EX : LOCK_SH;
    const int error = file_lock_.emplace(open_lock_file(*self_, path_, use)).take(kind);
    if (error == EINTR || (error != 0 && use == Use::kSave)) {
      refused(path_ / kLockName, "lock it, and saving needs a file system with locks", error);
    }
    // A load does not make the lock file, and a copy of a checkpoint may lack it.
    if (directory_lock_.emplace(Descriptor(*self_, ".", O_RDONLY)).take(kind) == EINTR)
      refused(path_, "lock it", EINTR);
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
  std::optional<Lock> file_lock_;
  std::optional<Lock> directory_lock_;
};

}  // namespace

std::unique_ptr<Directory> Directory::open(const fs::path& path, Use use) {
  if (path.empty()) fail(use == Use::kLoad ? "load" : "save", "the path is empty");
  if (use == Use::kSave) make_directories(path);
  return std::make_unique<PosixDirectory>(path, use);
}

}  // namespace keyrow::checkpoint
