// Bags on their way between ranks, in host memory.
//
// A parcel has some inputs' bags for a run of samples, in 64-bit words: all its ids, then the
// lengths as int32, then any weights as float32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "keyrow/lookup.h"

namespace keyrow::shard {

struct Order {
  std::vector<std::size_t> inputs;
  std::size_t begin;  // The samples.
  std::size_t end;
};

struct Parcel {
  std::size_t inputs;
  std::size_t samples;
  std::size_t ids;

  std::size_t words(bool weighted) const {
    return ids + (inputs * samples + (weighted ? ids : 0) + 1) / 2;
  }
};

struct Packed {
  std::vector<Parcel> parcels;
  Buffer<std::int64_t> words;  // Of all parcels, end to end.
  std::size_t size = 0;
};

// Checks the batch, and makes a parcel for each order.
Packed pack(const JaggedBatch& batch, std::span<const Order> orders);

struct Unpacked {
  std::span<Key> keys;
  std::span<std::int32_t> lengths;
  std::optional<std::span<float>> weights;
};

enum class Join : std::uint8_t {
  kSamples,  // The parcels have the same inputs, each for other samples.
  kInputs,   // They have the same samples, each for other inputs.
};

// Makes one batch of the parcels.
void unpack(std::span<const std::int64_t> words, std::span<const Parcel> parcels, Join join,
            const Unpacked& batch);

}  // namespace keyrow::shard
