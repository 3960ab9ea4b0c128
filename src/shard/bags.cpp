#include "keyrow/shard/bags.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/bags.h"
#include "base/error.h"
#include "table/batch.h"

namespace keyrow::shard {
namespace {

// The three sections of a message, as bytes that are taken from the front.
template <class Byte>
struct Sections {
  Sections(Byte* start, const MessageShape& shape)
      : keys(start),
        lengths(keys + 8 * shape.ids),
        weights(lengths + 4 * shape.inputs * shape.samples),
        ids_left(shape.ids) {}

  Byte* keys;
  Byte* lengths;
  Byte* weights;
  std::size_t ids_left;
};

template <class T>
void put_items(char*& to, const T* items, std::size_t count) {
  if (count > 0) std::memcpy(to, items, count * sizeof(T));
  to += count * sizeof(T);
}

template <class T>
std::span<T> take_items(const char*& from, std::span<T>& rest, std::size_t count) {
  if (count > 0) std::memcpy(rest.data(), from, count * sizeof(T));
  from += count * sizeof(T);
  return std::exchange(rest, rest.subspan(count)).first(count);
}

std::size_t start_of(const InputBags& input, std::size_t sample) {
  return input.first + (input.offsets != nullptr ? input.offsets[sample] : sample);
}

void fill(const JaggedBatch& batch, const HostBags& bags, const BagSlice& slice,
          const MessageShape& shape, std::int64_t* words) {
  Sections to(reinterpret_cast<char*>(words), shape);
  std::vector<std::int32_t> lengths(shape.samples);
  for (const std::size_t i : slice.inputs) {
    const InputBags input = bags[i];
    const std::size_t first = start_of(input, slice.begin);
    const std::size_t count = start_of(input, slice.end) - first;
    words =
        batch.keys.visit([&](const auto* keys) { return std::copy_n(keys + first, count, words); });
    if (input.offsets == nullptr) {
      std::ranges::fill(lengths, 1);
    } else {
      const std::uint32_t* starts = input.offsets + slice.begin;
      std::transform(starts + 1, starts + 1 + shape.samples, starts, lengths.begin(), std::minus());
    }
    put_items(to.lengths, lengths.data(), lengths.size());
    if (batch.weights) put_items(to.weights, batch.weights->data() + first, count);
  }
}

}  // namespace

void check_bags(std::span<const Feature> features, const JaggedBatch& batch) {
  checked_bags(features, batch);
}

PackedBags pack(const JaggedBatch& batch, std::span<const BagSlice> slices) {
  check_sizes(batch);
  const HostBags bags(batch);
  const bool weighted = batch.weights.has_value();
  PackedBags packed;
  std::size_t total = 0;
  for (const BagSlice& slice : slices) {
    if (slice.begin > slice.end || slice.end > batch.samples)
      fail("lookup", "there is no such run of samples");
    MessageShape& shape =
        packed.shapes.emplace_back(MessageShape{slice.inputs.size(), slice.end - slice.begin, 0});
    for (const std::size_t i : slice.inputs) {
      if (i >= batch.inputs) fail("lookup", "there is no input ", i, " among ", batch.inputs);
      shape.ids += start_of(bags[i], slice.end) - start_of(bags[i], slice.begin);
    }
    total += shape.words(weighted);
  }
  packed.memory = Block(total, sizeof(std::int64_t));
  auto* words = static_cast<std::int64_t*>(packed.memory.data());
  packed.words = {words, total};
  for (std::size_t p = 0; p < slices.size(); ++p) {
    const std::size_t size = packed.shapes[p].words(weighted);
    if (size > 0) words[size - 1] = 0;  // Half of it may stay unused.
    fill(batch, bags, slices[p], packed.shapes[p], words);
    words += size;
  }
  return packed;
}

void unpack(std::span<const std::int64_t> words, std::span<const MessageShape> shapes, Join join,
            const UnpackedBags& batch) {
  std::vector<Sections<const char>> sources;
  std::size_t size = 0;
  std::size_t ids = 0;
  std::size_t bags = 0;
  for (const MessageShape& shape : shapes) {
    size += shape.words(batch.weights.has_value());
    ids += shape.ids;
    bags += shape.inputs * shape.samples;
    if (size > words.size() || (join == Join::kSamples && shape.inputs != shapes[0].inputs))
      fail("lookup", "the messages do not fit their sizes");
    sources.emplace_back(
        reinterpret_cast<const char*>(words.data() + size - shape.words(batch.weights.has_value())),
        shape);
  }
  if (batch.keys.size() != ids || batch.lengths.size() != bags ||
      (batch.weights && batch.weights->size() != ids)) {
    fail("lookup", "the batch does not fit its messages");
  }
  UnpackedBags rest = batch;
  const auto take = [&](std::size_t p, std::size_t count) {
    const std::span<const std::int32_t> lengths =
        take_items(sources[p].lengths, rest.lengths, count);
    const auto id_count =
        static_cast<std::size_t>(std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0}));
    if (id_count > sources[p].ids_left) fail("lookup", "a message's lengths do not fit its ids");
    sources[p].ids_left -= id_count;
    take_items(sources[p].keys, rest.keys, id_count);
    if (rest.weights) take_items(sources[p].weights, *rest.weights, id_count);
  };
  const std::size_t rounds = join == Join::kSamples && !shapes.empty() ? shapes[0].inputs : 1;
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t p = 0; p < shapes.size(); ++p) {
      take(p, shapes[p].samples * (join == Join::kSamples ? 1 : shapes[p].inputs));
    }
  }
}

}  // namespace keyrow::shard
