// What the table layer asks of a device.
//
// The table layer validates shapes, takes the locks and keeps pending gradients and step counts. A
// back end owns the index, the rows and their state, and does all that touches every id, which
// includes checking offsets. Each call either succeeds or throws having changed nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backend/interaction.h"
#include "backend/snapshot.h"
#include "keyrow/batch.h"
#include "keyrow/lookup.h"
#include "keyrow/table.h"
#include "math/initial.h"
#include "math/update.h"

namespace keyrow {

// How many keys may wait for admission, for each of `max_rows`.
constexpr std::uint64_t kWaitingPerRow = 4;

inline bool evicts(const TableOptions& options) { return options.max_rows || options.ttl_steps; }

inline std::size_t row_bytes_of(const TableOptions& options) {
  return options.dim * element_bytes(options.dtype);
}

// The optimizer state of one row: `width` floats that start at `initial`.
struct StateLayout {
  std::size_t width = 0;
  float initial = 0;

  friend bool operator==(const StateLayout&, const StateLayout&) = default;
};

// One table's keys, rows and optimizer state. Const calls may run at the same time.
class Store {
 public:
  virtual ~Store() = default;

  virtual TableStats stats() const = 0;
  // stats().skipped_updates as far as the host knows it. It never waits for a GPU, and so may lag.
  virtual std::uint64_t known_skipped_updates() const = 0;
  virtual std::vector<Key> sorted_keys() const = 0;
  virtual void contains(IntView keys, std::span<bool> found) const = 0;
  virtual void get(IntView keys, MatrixView<float> rows) const = 0;
  virtual void set(IntView keys, MatrixView<const float> rows) = 0;
  virtual std::size_t erase(IntView keys) = 0;

  // Reserves fresh state for every row, and returns the call that installs it. That call cannot
  // fail, so several tables can change together.
  virtual std::function<void()> prepare_state(const StateLayout& layout) = 0;

  // See keyrow/snapshot.h. The table layer has checked the snapshots, and keeps seeds and steps
  // itself.
  virtual void restore(const TableSnapshot& snapshot, const TableOptions& options,
                       const math::InitialRule& initial) = 0;
  virtual void restore_state(const OptimizerSnapshot& snapshot, const StateLayout& layout) = 0;

  // Copying a table out, in pieces. All arrays are in host memory. totals() comes first, and throws
  // any error that a GPU has yet to report.
  virtual StoreTotals totals() const = 0;
  // Fills `buffer`, of at least kMinListBuffer, with the next keys and returns their number, which
  // is 0 at the end. `cursor` starts at 0. Rows that have one of `saved_bits` are left out.
  virtual std::size_t list_keys(KeyKind key_kind, std::uint8_t saved_bits, std::uint64_t& cursor,
                                std::span<Key> buffer) const = 0;
  static constexpr std::size_t kMinListBuffer = 1024;
  virtual void read(KeyKind key_kind, Field field, std::span<const Key> keys, void* to) const = 0;

  // Filling a new store, in pieces. Until finish_loading(), only these and erase() may be called,
  // and after a failure none. Waiting keys come last, and those that have a row are ignored.
  virtual void expect_rows(std::size_t count) = 0;
  virtual void put(const Slice& slice) = 0;
  // For the next `count` keys, if the store has the room for them in host memory; or else null.
  virtual Appender appender(std::size_t /*count*/) { return nullptr; }
  // The rows or the state of all keys, in the order of their arrival, if none has come twice or
  // been erased. Empty unless they lie so in host memory.
  virtual std::string_view loaded(Field /*field*/) const { return {}; }
  virtual void finish_loading(const TableStats& counters) = 0;

  // For increments. From the first call of track(), each row has eight "saved" bits, one for each
  // recent checkpoint: mark_saved() sets one in all rows, and any change to a row clears them all.
  // Removed keys go to a ring buffer, removal n at n % log_size. track() returns the next n, and a
  // later call starts a new ring. The other two may run at the same time as const calls, but not as
  // each other.
  virtual std::uint64_t track(std::size_t log_size) = 0;
  virtual void mark_saved(std::uint8_t bit) = 0;
  virtual void read_removed(std::size_t place, std::span<Key> keys) const = 0;
};

struct FeatureRequest {
  Store* store;
  std::size_t input;
  Pooling pooling;
  LookupMode mode;
  std::size_t output;  // The feature's values start at this column of this output.
  std::size_t column;
};

struct LookupRequest {
  std::span<const FeatureRequest> features;
  const JaggedBatch& batch;
  std::span<const MatrixView<float>> outputs;
  bool pooled;
  bool reads = true;  // Else only the plan is wanted, and outputs have no memory. Not for a GPU.
};

// A back end's record of which rows a lookup read.
class DevicePlan {
 public:
  virtual ~DevicePlan() = default;

  // Whether an inserting lookup of the same ids is sure to give this very plan now.
  virtual bool is_current() const { return false; }
};

// The gradient of one feature of one lookup, times `scale`.
struct PendingGradient {
  std::shared_ptr<const DevicePlan> plan;
  std::size_t feature;
  const float* values;  // At the feature's first column.
  std::size_t stride;
  float scale;
  std::shared_ptr<const void> owner;
};

struct StepJob {
  Store* store;
  std::span<const PendingGradient> gradients;
  math::Coefficients coefficients = {};
  float sign = 1;          // -1 to maximize.
  std::uint64_t step = 0;  // The table's step count, this step included.
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Store> make_store(const TableOptions& options,
                                            const math::InitialRule& initial) const = 0;

  virtual std::shared_ptr<const DevicePlan> lookup(const LookupRequest& request) const = 0;

  // The gradient as it must be held until the step: in this device's memory, and with an owner.
  virtual Gradient keep(const Gradient& gradient) const = 0;

  virtual void weight_gradient(const DevicePlan& plan, MatrixView<const float> gradient,
                               std::span<float> result) const = 0;

  // Sums each row's gradients, in the order in which they were given, and updates the row, unless
  // that would leave it or its state not finite. Then ages every job's table, whether or not it has
  // gradients, and admits and evicts. Calls `ready`, which may throw, after all that can fail and
  // before the first change.
  virtual void step(std::span<const StepJob> jobs, const std::function<void()>& ready) const = 0;

  // Of each job's summed gradients, in one pass. They do not depend on the order of the rows.
  virtual std::vector<double> squared_norms(std::span<const StepJob> jobs) const = 0;

  // See keyrow/frontend/gather.h, which has checked the shapes.
  virtual void gather(MatrixView<const char> matrix, IntView index,
                      MatrixView<char> output) const = 0;
  virtual void sum_by_index(MatrixView<const float> rows, IntView index,
                            MatrixView<float> sums) const = 0;
  virtual void sum_by_index(MatrixView<const double> rows, IntView index,
                            MatrixView<double> sums) const = 0;

  // See keyrow/frontend/interaction.h, which has checked the shapes. There is at least one sample.
  virtual void interact(const Vectors<const float>& vectors, MatrixView<float> result) const = 0;
  virtual void interaction_gradient(const Vectors<const float>& vectors,
                                    MatrixView<const float> upstream,
                                    const Vectors<float>& gradients) const = 0;
};

const Backend& cpu_backend();

// These come from src/cuda/ or, in a build without CUDA, from src/cuda/absent/.
const Backend& cuda_backend(int index);
bool is_gpu_memory(const void* data);  // False until some GPU has been used.

}  // namespace keyrow
