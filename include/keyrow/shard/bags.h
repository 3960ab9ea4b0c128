// Packs the bags of a batch into messages for other ranks, and joins the messages into a batch.
//
// A message is 64-bit words: all its ids, then the lengths as int32, then any weights as float32.
// The work is done on `device`, and arrays may lie where those of a table there may.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/lookup.h"

namespace keyrow::shard {

// Throws as lookup() would for a malformed batch in host memory, so that a rank can fail before it
// sends anything.
void check_bags(std::span<const Feature> features, const JaggedBatch& batch);

// The bags of these inputs, for the samples from `begin` up to `end`.
struct BagSlice {
  std::vector<std::size_t> inputs;
  std::size_t begin;
  std::size_t end;
};

// What the receiver must be told before the message itself.
struct MessageShape {
  std::size_t samples;
  std::vector<std::size_t> ids;  // Of each input.

  std::size_t id_count() const { return std::reduce(ids.begin(), ids.end()); }
  std::size_t words(bool weighted) const {
    return id_count() + (ids.size() * samples + (weighted ? id_count() : 0) + 1) / 2;
  }
};

// Makes a message of each slice.
class Packer {
 public:
  // Checks the batch, whose arrays must stay as they are until write(). On a GPU it waits, to learn
  // the shapes.
  Packer(Device device, const JaggedBatch& batch, std::span<const BagSlice> slices);
  Packer(Packer&&) noexcept;
  Packer& operator=(Packer&&) noexcept;
  ~Packer();

  const std::vector<MessageShape>& shapes() const;
  // Writes the messages end to end.
  void write(std::span<std::int64_t> words) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The caller's arrays for a batch in BagFormat::kLengths, of exactly the size of all messages.
struct UnpackedBags {
  std::span<Key> keys;
  std::span<std::int32_t> lengths;
  std::optional<std::span<float>> weights;  // If, and only if, the messages have weights.
};

enum class Join : std::uint8_t {
  kSamples,  // The messages have the same inputs, each for other samples.
  kInputs,   // They have the same samples, each for other inputs.
};

// Makes one batch of the messages, which lie end to end in `words`. Returns its `ids_per_input`.
std::vector<std::size_t> unpack(Device device, std::span<const std::int64_t> words,
                                std::span<const MessageShape> shapes, Join join,
                                const UnpackedBags& batch);

}  // namespace keyrow::shard
