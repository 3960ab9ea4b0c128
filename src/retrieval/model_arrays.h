// What a ranker reads: arrays in memory or in a mapped file, and the items' vectors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "keyrow/retrieval/ranker.h"
#include "retrieval/neighbors.h"

namespace keyrow::retrieval {

constexpr std::size_t kFeatures = 24;
using Weights = std::array<float, kFeatures>;

class Storage {
 public:
  virtual ~Storage() = default;

  // Points `rows[i]` at the unit vector of `items[i]`, which it may have to decode into `buffer`.
  // The rows of consecutive items are adjacent.
  virtual void read_vectors(const ModelArrays& model, std::span<const std::uint32_t> items,
                            const float** rows, std::vector<float>& buffer) const = 0;

  // Each throws if a file is damaged. The first comes before these bytes of a tensor are used, and
  // the second before a result is returned.
  virtual void verify(std::span<const std::byte> /*bytes*/) const {}
  virtual void check_unchanged() const {}
  // For a number or an offset that is out of its range.
  [[noreturn]] virtual void refuse() const;
};

// The vectors of all items, in their order.
std::shared_ptr<const Storage> storage_in_memory(std::vector<float> vectors);

// Nothing in the arrays is trusted: whatever they hold, no read leaves them.
struct ModelArrays {
  template <class T>
  class Array {
   public:
    Array() = default;
    Array(std::span<const T> values, const Storage& storage)
        : values_(values), storage_(&storage) {}

    std::size_t size() const { return values_.size(); }
    std::span<const T> slice(std::size_t begin, std::size_t end) const {
      if (begin > end || end > size()) storage_->refuse();
      const std::span<const T> part = values_.subspan(begin, end - begin);
      storage_->verify(std::as_bytes(part));
      return part;
    }
    std::span<const T> all() const { return slice(0, size()); }
    T operator[](std::size_t i) const { return slice(i, i + 1).front(); }

    // List i, of those that `offsets` divides it into.
    std::span<const T> list(const Array<std::int64_t>& offsets, std::size_t i) const {
      const std::span<const std::int64_t> ends = offsets.slice(i, i + 2);
      return slice(ends[0], ends[1]);
    }

   private:
    std::span<const T> values_;
    const Storage* storage_ = nullptr;
  };

  struct Ids {
    Array<Key> keys;
    Array<char> texts;
    Array<std::int64_t> text_offsets;
  };

  // Throws std::invalid_argument unless the tensors' types and shapes fit each other.
  ModelArrays(Tensors all, std::size_t vector_dim, std::shared_ptr<const Storage> source);

  const Ids& ids(Side side) const { return side == Side::kUser ? users : items; }
  std::size_t item_count() const { return items.keys.size(); }
  std::uint32_t checked_item(std::uint32_t item) const {
    if (item >= item_count()) storage->refuse();
    return item;
  }
  std::int32_t find(Side side, Key key) const;  // -1 if it is unknown.

  Tensors tensors;
  std::size_t dim;
  std::shared_ptr<const Storage> storage;

  Ids users;
  Ids items;
  Array<std::int32_t> items_by_key;
  Array<ItemStats> stats;
  Array<std::int64_t> history_offsets;
  Array<std::int32_t> history_items;
  Array<float> history_strengths;
  Array<std::int64_t> neighbor_offsets;
  Array<Neighbor> neighbors;
  Weights weights = {};
  double median_strength = 1;
  double total_degree = 1;
  bool has_times = false;
};

// A tensor that owns its values. A struct is stored as a row of `Part`s.
template <class Part, class T>
Tensor owning_tensor(std::vector<T> values) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
  std::vector<std::uint64_t> shape = {owner->size()};
  if constexpr (!std::is_arithmetic_v<T>) shape.push_back(sizeof(T) / sizeof(Part));
  return {dtype_of<Part>(), std::move(shape), std::as_bytes(std::span(*owner)), owner};
}

// The reverse. Throws std::invalid_argument if it is absent, or has another type or width.
template <class Part, class T = Part>
std::span<const T> values_of(const Tensors& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.dtype != dtype_of<Part>() ||
      found->second.bytes.size() % sizeof(T) != 0) {
    throw std::invalid_argument("[Ranker] the tensor '" + name + "' is absent or of another type");
  }
  const std::span<const std::byte> bytes = found->second.bytes;
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace keyrow::retrieval
