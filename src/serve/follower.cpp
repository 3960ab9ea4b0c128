#include "keyrow/serve/follower.h"

#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <mutex>

#include "serve/export_reader.h"

namespace keyrow::serve {
namespace {

// Guards the pointers of all followers, only while they are copied: nothing is opened, built or
// destroyed under it. fork() waits for it, so a child can go on reading and refreshing.
std::mutex& follower_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

template <class T>
T locked_copy(const T& pointer) {
  const std::scoped_lock lock(follower_mutex());
  return pointer;
}

// The old value is destroyed after the lock has been released.
template <class T>
void locked_assign(T& pointer, T value) {
  const std::scoped_lock lock(follower_mutex());
  pointer.swap(value);
}

const MappedExport* as_mapped(const std::shared_ptr<const Export>& source) {
  return static_cast<const MappedExport*>(source.get());
}

}  // namespace

UntypedFollower::UntypedFollower(const std::filesystem::path& path, Build build, bool verify)
    : path_(path.empty() ? path : std::filesystem::absolute(path)), build_(std::move(build)) {
  const std::shared_ptr<const Export> source = Export::open(path_);
  if (verify) source->verify();
  current_ = built_from(source);
}

std::shared_ptr<const UntypedFollower::Version> UntypedFollower::built_from(
    const std::shared_ptr<const Export>& source) const {
  return std::make_shared<Version>(Version{source, build_(source)});
}

std::shared_ptr<const void> UntypedFollower::current() const {
  const std::scoped_lock lock(follower_mutex());
  return {current_, current_->built.get()};
}

bool UntypedFollower::refresh() {
  release_unused();
  // No lock is held while a version is verified. Of two refreshes at once, the later starts again.
  for (;;) {
    std::shared_ptr<const Version> old = locked_copy(current_);
    const MappedExport& old_source = *as_mapped(old->source);
    const auto source = MappedExport::open(path_, {&old_source, as_mapped(locked_copy(rejected_))});
    locked_assign<std::shared_ptr<const Export>>(rejected_, source);
    source->verify_changes(old_source);
    const bool is_new = source->id() != old_source.id();
    // The same version has other mappings if its files were damaged and have been put back.
    const auto next = is_new || !source->has_files_of(old_source) ? built_from(source) : old;
    locked_assign(rejected_, {});
    if (next == old) return false;
    {
      const std::scoped_lock lock(follower_mutex());
      if (current_ != old) continue;
      retired_.push_back(std::move(old));
      current_ = next;
    }
    release_unused();
    return is_new;
  }
}

void UntypedFollower::release_unused() {
  std::vector<std::shared_ptr<const Version>> unused;  // Destroyed after the lock.
  const std::scoped_lock lock(follower_mutex());
  const auto first = std::partition(retired_.begin(), retired_.end(),
                                    [](const auto& version) { return version.use_count() > 1; });
  unused.assign(std::make_move_iterator(first), std::make_move_iterator(retired_.end()));
  retired_.erase(first, retired_.end());
}

}  // namespace keyrow::serve
