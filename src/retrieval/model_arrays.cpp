#include "retrieval/model_arrays.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace keyrow::retrieval {
namespace {

class MemoryStorage final : public Storage {
 public:
  explicit MemoryStorage(std::vector<float> vectors) : vectors_(std::move(vectors)) {}

  void read_vectors(const ModelArrays& model, std::span<const std::uint32_t> items,
                    const float** rows, std::vector<float>& /*buffer*/) const override {
    for (const std::uint32_t item : items) *rows++ = &vectors_[item * model.dim];
  }

 private:
  std::vector<float> vectors_;
};

}  // namespace

void Storage::refuse() const { fail("Ranker", "the model's arrays do not fit each other"); }

std::shared_ptr<const Storage> storage_in_memory(std::vector<float> vectors) {
  return std::make_shared<MemoryStorage>(std::move(vectors));
}

ModelArrays::ModelArrays(Tensors all, std::size_t vector_dim, std::shared_ptr<const Storage> source)
    : tensors(std::move(all)), dim(vector_dim), storage(std::move(source)) {
  const auto take = [&]<class Part, class T>(Array<T>& array, Part, const std::string& name) {
    array = {values_of<Part, T>(tensors, name), *storage};
  };
  for (auto [side, name] : {std::pair<Ids*, std::string>(&users, "user"), {&items, "item"}}) {
    take(side->keys, Key(), name + ".keys");
    take(side->texts, std::uint8_t(), name + ".texts");
    take(side->text_offsets, std::int64_t(), name + ".text_offsets");
  }
  take(items_by_key, std::int32_t(), "item.by_key");
  take(stats, float(), "item.stats");
  take(history_offsets, std::int64_t(), "history.offsets");
  take(history_items, std::int32_t(), "history.items");
  take(history_strengths, float(), "history.strengths");
  take(neighbor_offsets, std::int64_t(), "neighbor.offsets");
  take(neighbors, std::int32_t(), "neighbor.lists");
  Array<float> stored_weights;
  Array<double> constants;
  take(stored_weights, float(), "weights");
  take(constants, double(), "constants");

  const std::size_t count = item_count();
  if (count == 0 || std::max(count, users.keys.size()) > kMaxInteractions ||
      items_by_key.size() != count || stats.size() != count ||
      neighbor_offsets.size() != count + 1 || history_offsets.size() != users.keys.size() + 1 ||
      history_strengths.size() != history_items.size() || stored_weights.size() != kFeatures ||
      constants.size() != 3) {
    storage->refuse();
  }
  std::ranges::copy(stored_weights.all(), weights.begin());
  median_strength = constants[0];
  total_degree = constants[1];
  has_times = constants[2] != 0;
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!std::ranges::all_of(weights, is_finite) ||
      !std::ranges::all_of(constants.all(), is_finite) ||
      std::min(median_strength, total_degree) <= 0) {
    storage->refuse();
  }
  storage->check_unchanged();
}

std::int32_t ModelArrays::find(Side side, Key key) const {
  const Array<Key>& keys = ids(side).keys;
  const auto number_at = [&](std::int32_t place) {
    return side == Side::kUser ? place : items_by_key[place];
  };
  std::int32_t low = 0;
  for (auto high = static_cast<std::int32_t>(keys.size()); low < high;) {
    const std::int32_t middle = low + (high - low) / 2;
    const std::int32_t number = number_at(middle);
    const Key found = keys[static_cast<std::uint32_t>(number)];
    if (found == key) return number;
    if (found < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

}  // namespace keyrow::retrieval
