// What sharding asks of a device: all that touches every id of a batch on its way to other ranks.
//
// The shard layer checks shapes and lays the messages out. A router checks the bags, and has thrown
// any error in them by the time that it returns a count. Arrays may lie where those of a table on
// the device may.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/placement.h"
#include "base/error.h"
#include "keyrow/batch.h"

namespace keyrow {

// Features of one table, whose keys are made distinct together.
struct KeyGroup {
  std::size_t dim;
  Placement placement;
  std::optional<Key> padding;
  bool counts;  // Whether the table counts uses, for admission or eviction.
  std::vector<std::size_t> features;
};

struct RoutedFeature {
  std::size_t input;
  std::size_t dim;
  bool is_mean;
  std::size_t output;  // The feature's values start at this column of this output.
  std::size_t column;
};

struct RouteRequest {
  std::span<const KeyGroup> groups;
  std::span<const RoutedFeature> features;
  const JaggedBatch& batch;
  bool pooled;
};

inline void check_routed_ids(std::size_t count) {
  if (count >> 31 == 0) return;
  fail("lookup", "the features read ", count, " ids, and when sharded must read fewer than 2^31");
}

// Where the keys of one group for one rank go, and where their rows will arrive.
struct KeyPlace {
  std::size_t keys;  // These two in words.
  std::size_t repeats;
  std::size_t rows;  // These two in floats. There may be a gap between the last row and the end.
  std::size_t rows_end;
};

// The distinct keys of a batch. Lists by rank and group have `rank * groups + group` as their
// index. keyrow/shard/route.h has the contracts of the last three calls.
class DeviceRoute {
 public:
  virtual ~DeviceRoute() = default;

  virtual std::size_t id_count(std::size_t feature) const = 0;
  virtual std::span<const std::uint32_t> key_counts() const = 0;
  // In the order of their first occurrence, the group's features taken one after another.
  virtual void write_keys(std::span<const KeyPlace> places, std::span<Key> words) = 0;
  // From then on, the row of each of a feature's ids, in the device's memory.
  virtual const std::uint32_t* rows_of(std::size_t feature) const = 0;

  virtual void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) = 0;
  virtual void sum(std::span<const MatrixView<const float>> gradients,
                   std::span<float> sums) const = 0;
  virtual void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                               std::span<float> result) const = 0;
};

// Adjacent bags of one input, and where they lie among the messages.
struct BagRun {
  std::size_t input = 0;
  std::size_t first_sample = 0;
  std::size_t samples = 0;
  std::size_t first_id = 0;
  std::size_t ids = 0;
  std::size_t keys = 0;     // In words.
  std::size_t lengths = 0;  // These two in halves of words.
  std::size_t weights = 0;
};

// A batch whose bags are valid. It refers to the batch's arrays.
class DeviceBags {
 public:
  virtual ~DeviceBags() = default;

  // From the input and samples of each run, sets `first_id` and `ids`.
  virtual void find_ids(std::span<BagRun> runs) const = 0;
  // The halves of words in `gaps` belong to no run, and become 0.
  virtual void pack(std::span<const BagRun> runs, std::span<const std::size_t> gaps,
                    std::span<std::int64_t> words) const = 0;
};

// The keys at `keys` in a message have their repeats at `repeats`.
struct RepeatRun {
  std::size_t keys;
  std::size_t repeats;
  std::size_t count;
};

class Router {
 public:
  virtual ~Router() = default;

  virtual std::unique_ptr<DeviceRoute> route(const RouteRequest& request) const = 0;
  // For each group, whether it has at most so many distinct keys.
  virtual std::vector<bool> has_few_keys(const RouteRequest& request,
                                         std::span<const std::size_t> limits) const = 0;
  // JaggedBatch::repeats for the batch whose keys are `words`, in the device's memory.
  virtual std::shared_ptr<const std::uint32_t> read_repeats(
      std::span<const Key> words, std::span<const RepeatRun> runs) const = 0;

  virtual std::unique_ptr<DeviceBags> check_bags(const JaggedBatch& batch) const = 0;
  // Copies the runs one after another. `weights` is empty if the messages have none.
  virtual void unpack(std::span<const std::int64_t> words, std::span<const BagRun> runs,
                      std::span<Key> keys, std::span<std::int32_t> lengths,
                      std::span<float> weights) const = 0;
};

const Router& cpu_router();
const Router& cuda_router(int index);  // From where cuda_backend() comes.

}  // namespace keyrow
