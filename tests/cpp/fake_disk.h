// A directory in memory that can fail, and can lose what a real one loses when the power goes.
#pragma once

#include <map>
#include <mutex>
#include <system_error>

#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"
#include "support.h"

namespace keyrow::test {

class FakeDisk final : public checkpoint::Directory {
 public:
  // Operation number `fails_from` fails, and so do those before `fails_until`.
  std::size_t fails_from = ~std::size_t{0};
  std::size_t fails_until = ~std::size_t{0};
  mutable std::size_t operations = 0;
  mutable std::size_t tensor_bytes_read = 0;

  // Each unsynced change of a name survives or not, and each file keeps some of its unsynced end.
  std::shared_ptr<FakeDisk> after_power_cut(Random& random) const {
    Names names = synced_;
    for (const auto& [from, to, file] : unsynced_) {
      if (random() % 2 == 0) continue;
      names.erase(from);
      if (file) names[to] = file;
    }
    auto disk = std::make_shared<FakeDisk>();
    for (const auto& [name, file] : names) {
      const std::size_t unsynced = file->bytes.size() - file->synced;
      disk->put(name, file->bytes.substr(0, file->synced + random() % (unsynced + 1)));
    }
    return disk;
  }

  void put(const std::string& name, const std::string& bytes) {
    names_[name] = synced_[name] = std::make_shared<File>(File{bytes, bytes.size(), ++clock_});
  }
  std::string contents(const std::string& name) const { return names_.at(name)->bytes; }
  void heal() { fails_from = ~std::size_t{0}; }

  std::string path_of(const std::string& name) const override { return "disk/" + name; }

  std::vector<std::string> list() const override {
    const auto lock = operate();
    std::vector<std::string> names;
    names.reserve(names_.size());
    for (const auto& entry : names_) names.push_back(entry.first);
    return names;
  }

  std::unique_ptr<checkpoint::InputFile> read(const std::string& name) const override {
    const auto lock = operate();
    return names_.contains(name) ? std::make_unique<Handle>(*this, names_.at(name)) : nullptr;
  }

  std::unique_ptr<checkpoint::OutputFile> create(const std::string& name) override {
    const auto lock = operate();
    EXPECT_FALSE(names_.contains(name));
    unsynced_.push_back({"", name, names_[name] = std::make_shared<File>()});
    return std::make_unique<Handle>(*this, names_[name]);
  }

  void rename(const std::string& from, const std::string& to) override {
    const auto lock = operate();
    unsynced_.push_back({from, to, names_[to] = names_.at(from)});
    names_.erase(from);
  }

  void remove(const std::string& name) override {
    const auto lock = operate();
    names_.erase(name);
    unsynced_.push_back({name, "", nullptr});
  }

  void sync() override {
    const auto lock = operate();
    synced_ = names_;
    unsynced_.clear();
  }

 private:
  struct File {
    std::string bytes;
    std::size_t synced = 0;
    std::uint64_t stamp = 0;
  };
  using Names = std::map<std::string, std::shared_ptr<File>>;

  struct Change {
    std::string from;
    std::string to;
    std::shared_ptr<File> file;
  };

  struct Handle final : checkpoint::InputFile, checkpoint::OutputFile {
    Handle(const FakeDisk& owner, std::shared_ptr<File> opened)
        : disk(owner), file(std::move(opened)) {}

    std::uint64_t size() const override { return file->bytes.size(); }
    std::optional<std::uint64_t> stamp() const override { return file->stamp; }
    std::size_t read(std::uint64_t offset, std::span<char> bytes) const override {
      const auto lock = disk.operate();
      if (!checkpoint::looks_like_manifest(file->bytes)) disk.tensor_bytes_read += bytes.size();
      return offset > size() ? 0 : file->bytes.copy(bytes.data(), bytes.size(), offset);
    }
    std::shared_ptr<const char> map() const override {
      const auto lock = disk.operate();
      const auto copy = std::make_shared<std::string>(file->bytes);
      return {copy, copy->data()};
    }
    void append(std::string_view bytes) override {
      file->bytes += bytes.substr(0, bytes.size() / 2);
      const auto lock = disk.operate();
      file->bytes += bytes.substr(bytes.size() / 2);
    }
    void sync() override {
      const auto lock = disk.operate();
      file->synced = size();
    }

    const FakeDisk& disk;
    std::shared_ptr<File> file;
  };

  std::unique_lock<std::mutex> operate() const {
    std::unique_lock lock(mutex_);
    if (const std::size_t number = operations++; number >= fails_from && number < fails_until) {
      throw std::system_error(ENOSPC, std::generic_category(), "disk");
    }
    return lock;
  }

  mutable std::mutex mutex_;
  std::uint64_t clock_ = 0;
  Names names_;
  Names synced_;
  std::vector<Change> unsynced_;
};

}  // namespace keyrow::test
