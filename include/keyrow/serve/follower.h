// Following a directory through its exports.
//
//   Tables tables("export");
//   const auto version = tables.current();  // for one request, on any thread
//   version->table("item").lookup(keys, rows);
//   tables.refresh();                       // now and then, on another thread
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "keyrow/serve/export.h"

namespace keyrow::serve {

// Follower, without the type of what it builds.
class UntypedFollower {
 public:
  using Build = std::function<std::shared_ptr<const void>(std::shared_ptr<const Export>)>;

  UntypedFollower(const std::filesystem::path& path, Build build, bool verify);

  std::shared_ptr<const void> current() const;
  bool refresh();

 private:
  struct Version {
    std::shared_ptr<const Export> source;
    std::shared_ptr<const void> built;
  };

  std::shared_ptr<const Version> built_from(const std::shared_ptr<const Export>& source) const;
  void release_unused();

  std::filesystem::path path_;
  Build build_;
  std::shared_ptr<const Version> current_;
  std::vector<std::shared_ptr<const Version>> retired_;  // Until no request holds them.
  std::shared_ptr<const Export> rejected_;  // So that its valid blocks are not verified again.
};

// Holds what `build` makes of the directory's latest version, such as a scorer. All calls are
// thread-safe. The path may be a symbolic link that is turned, or a directory that is replaced.
template <class T>
class Follower {
 public:
  // It runs in the constructor and in refresh(), perhaps on several threads at once, and throws to
  // refuse a version. The version lives at least as long as the pointers that current() gives.
  using Build = std::function<std::shared_ptr<const T>(std::shared_ptr<const Export>)>;

  // Opens as Export::open does. With `verify`, it checksums the whole export first.
  Follower(const std::filesystem::path& path, Build build, bool verify = false)
      : follower_(path, std::move(build), verify) {}

  // Take it once for each request, which then sees one version. It does not wait for a refresh,
  // and dropping it unmaps nothing: a later refresh() does that.
  std::shared_ptr<const T> current() const {
    return std::static_pointer_cast<const T>(follower_.current());
  }

  // Returns whether it has switched to another version, after verifying all that is new in it and
  // building from it. If it throws, the old version stays.
  bool refresh() { return follower_.refresh(); }

 private:
  UntypedFollower follower_;
};

// The tables of the directory's latest version.
class Tables : public Follower<Export> {
 public:
  explicit Tables(const std::filesystem::path& path, bool verify = false)
      : Follower(
            path, [](std::shared_ptr<const Export> source) { return source; }, verify) {}
};

}  // namespace keyrow::serve
