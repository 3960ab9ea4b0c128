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

void LastLookup::set(std::span<const Key> keys, Plan plan) {
  std::vector<Key> copy(keys.begin(), keys.end());
  const std::lock_guard lock(mutex_);
  keys_ = std::move(copy);
  plan_ = std::move(plan);
}

std::optional<Plan> LastLookup::plan_for(std::span<const Key> keys) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::equal(keys, keys_) ? plan_ : std::nullopt;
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
