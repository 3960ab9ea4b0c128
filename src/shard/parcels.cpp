#include "shard/parcels.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "cpu/bags.h"
#include "table/batch.h"

namespace keyrow::shard {
namespace {

// The three sections of a parcel, as bytes that are taken from the front.
template <class Byte>
struct Sections {
  Sections(Byte* start, const Parcel& parcel)
      : keys(start),
        lengths(keys + 8 * parcel.ids),
        weights(lengths + 4 * parcel.inputs * parcel.samples),
        ids_left(parcel.ids) {}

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
std::span<T> take_items(const char*& from, std::span<T>& room, std::size_t count) {
  if (count > 0) std::memcpy(room.data(), from, count * sizeof(T));
  from += count * sizeof(T);
  return std::exchange(room, room.subspan(count)).first(count);
}

std::size_t start_of(const cpu::InputBags& input, std::size_t sample) {
  return input.first + (input.offsets != nullptr ? input.offsets[sample] : sample);
}

void fill(const JaggedBatch& batch, const cpu::Bags& bags, const Order& order, const Parcel& parcel,
          std::int64_t* words) {
  Sections to(reinterpret_cast<char*>(words), parcel);
  std::vector<std::int32_t> lengths(parcel.samples);
  for (const std::size_t i : order.inputs) {
    const cpu::InputBags input = bags[i];
    const std::size_t first = start_of(input, order.begin);
    const std::size_t count = start_of(input, order.end) - first;
    words =
        batch.keys.visit([&](const auto* keys) { return std::copy_n(keys + first, count, words); });
    if (input.offsets == nullptr) {
      std::ranges::fill(lengths, 1);
    } else {
      const std::uint32_t* starts = input.offsets + order.begin;
      std::transform(starts + 1, starts + 1 + parcel.samples, starts, lengths.begin(),
                     std::minus());
    }
    put_items(to.lengths, lengths.data(), lengths.size());
    if (batch.weights) put_items(to.weights, batch.weights->data() + first, count);
  }
}

}  // namespace

Packed pack(const JaggedBatch& batch, std::span<const Order> orders) {
  check_sizes(batch);
  const cpu::Bags bags(batch);
  const bool weighted = batch.weights.has_value();
  Packed packed;
  for (const Order& order : orders) {
    if (order.begin > order.end || order.end > batch.samples)
      fail("lookup", "there is no such run of samples");
    Parcel& parcel =
        packed.parcels.emplace_back(Parcel{order.inputs.size(), order.end - order.begin, 0});
    for (const std::size_t i : order.inputs) {
      if (i >= batch.inputs) fail("lookup", "there is no input ", i, " among ", batch.inputs);
      parcel.ids += start_of(bags[i], order.end) - start_of(bags[i], order.begin);
    }
    packed.size += parcel.words(weighted);
  }
  packed.words = Buffer<std::int64_t>(packed.size);
  std::int64_t* words = packed.words.data();
  for (std::size_t p = 0; p < orders.size(); ++p) {
    const std::size_t size = packed.parcels[p].words(weighted);
    if (size > 0) words[size - 1] = 0;  // Half of it may stay unused.
    fill(batch, bags, orders[p], packed.parcels[p], words);
    words += size;
  }
  return packed;
}

void unpack(std::span<const std::int64_t> words, std::span<const Parcel> parcels, Join join,
            const Unpacked& batch) {
  std::vector<Sections<const char>> sources;
  std::size_t size = 0;
  std::size_t ids = 0;
  std::size_t bags = 0;
  for (const Parcel& parcel : parcels) {
    size += parcel.words(batch.weights.has_value());
    ids += parcel.ids;
    bags += parcel.inputs * parcel.samples;
    if (size > words.size() || (join == Join::kSamples && parcel.inputs != parcels[0].inputs))
      fail("lookup", "the parcels do not fit their sizes");
    sources.emplace_back(reinterpret_cast<const char*>(words.data() + size -
                                                       parcel.words(batch.weights.has_value())),
                         parcel);
  }
  if (batch.keys.size() != ids || batch.lengths.size() != bags ||
      (batch.weights && batch.weights->size() != ids)) {
    fail("lookup", "the batch does not fit its parcels");
  }
  Unpacked room = batch;
  const auto take = [&](std::size_t p, std::size_t count) {
    const std::span<const std::int32_t> lengths =
        take_items(sources[p].lengths, room.lengths, count);
    const auto own =
        static_cast<std::size_t>(std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0}));
    if (own > sources[p].ids_left) fail("lookup", "a parcel's lengths do not fit its ids");
    sources[p].ids_left -= own;
    take_items(sources[p].keys, room.keys, own);
    if (room.weights) take_items(sources[p].weights, *room.weights, own);
  };
  const std::size_t rounds = join == Join::kSamples && !parcels.empty() ? parcels[0].inputs : 1;
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t p = 0; p < parcels.size(); ++p) {
      take(p, parcels[p].samples * (join == Join::kSamples ? 1 : parcels[p].inputs));
    }
  }
}

}  // namespace keyrow::shard
