// Packs the bags of a batch into messages for other ranks, and joins the messages into a batch.
//
// A message is 64-bit words: all its ids, then the lengths as int32, then any weights as float32.
// All arrays are in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/frontend/memory.h"
#include "keyrow/lookup.h"

namespace keyrow::shard {

// Throws as lookup() would for a malformed batch, so that a rank can fail before it sends anything.
void check_bags(std::span<const Feature> features, const JaggedBatch& batch);

// The bags of these inputs, for the samples from `begin` up to `end`.
struct BagSlice {
  std::vector<std::size_t> inputs;
  std::size_t begin;
  std::size_t end;
};

// What the receiver must be told before the message itself.
struct MessageShape {
  std::size_t inputs;
  std::size_t samples;
  std::size_t ids;

  std::size_t words(bool weighted) const {
    return ids + (inputs * samples + (weighted ? ids : 0) + 1) / 2;
  }
};

struct PackedBags {
  std::vector<MessageShape> shapes;
  std::span<const std::int64_t> words;  // Of all messages, end to end. They lie in `memory`.
  Block memory;
};

// Checks the batch, and makes a message of each slice.
PackedBags pack(const JaggedBatch& batch, std::span<const BagSlice> slices);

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

// Makes one batch of the messages, which lie end to end in `words`.
void unpack(std::span<const std::int64_t> words, std::span<const MessageShape> shapes, Join join,
            const UnpackedBags& batch);

}  // namespace keyrow::shard
