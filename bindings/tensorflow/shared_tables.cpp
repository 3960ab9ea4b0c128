#include "shared_tables.h"

#include <algorithm>
#include <random>
#include <unordered_map>

#include "kernel.h"

namespace keyrow::tensorflow {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<std::int64_t, std::weak_ptr<SharedTable>> tables;
};

Registry& registry() {
  static auto* const kRegistry = new Registry;  // Ops may still run while the process exits.
  return *kRegistry;
}

void unshare(SharedTable* shared) {
  const std::unique_ptr<SharedTable> owned(shared);
  const std::lock_guard lock(registry().mutex);
  registry().tables.erase(shared->id);
}

}  // namespace

LastLookup::~LastLookup() { drop_plan(); }

void LastLookup::drop_plan() {
  if (!lookup_) return;
  const std::lock_guard lock(lookup_->mutex);
  lookup_->plan.reset();
}

void LastLookup::set(std::shared_ptr<KeptLookup> lookup, std::span<const Key> keys,
                     std::size_t output) {
  const std::lock_guard lock(mutex_);
  if (lookup != lookup_) drop_plan();
  lookup_ = std::move(lookup);
  keys_ = keys;
  output_ = output;
}

void LastLookup::offer_plan(std::span<const Key> keys, RowGradient& gradient) const {
  const std::lock_guard lock(mutex_);
  const bool is_same_memory = keys.data() == keys_.data() && keys.size() == keys_.size();
  if (!lookup_ || !(is_same_memory || std::ranges::equal(keys, keys_))) return;
  const std::lock_guard plan_lock(lookup_->mutex);
  gradient.plan = lookup_->plan;
  gradient.output = output_;
}

std::shared_ptr<SharedTable> share_table(const Table& table) {
  std::random_device entropy;
  const std::int64_t id = std::uniform_int_distribution<std::int64_t>(1)(entropy);
  std::shared_ptr<SharedTable> shared(new SharedTable{table, id}, unshare);
  const std::lock_guard lock(registry().mutex);
  registry().tables.emplace(id, shared);
  return shared;
}

std::shared_ptr<SharedTable> shared_table(std::int64_t id) {
  const std::lock_guard lock(registry().mutex);
  if (const auto found = registry().tables.find(id); found != registry().tables.end()) {
    if (auto shared = found->second.lock()) return shared;
  }
  throw Error(c::kNotFound,
              "this graph's Keyrow table has been freed, or belongs to another process. For a "
              "SavedModel that holds its rows, export keyrow.keras.freeze(model)");
}

}  // namespace keyrow::tensorflow
