// The arguments of the kernels that route a batch's distinct keys to their ranks, and read the rows
// that come back.
//
// An entry is one id of one feature. Entries are numbered group by group. A key's label is
// `rank * groups + group`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/placement.h"
#include "cuda/tasks/gradients.h"

namespace keyrow::gpu {

struct FeatureEntries {
  std::size_t first;
  std::size_t first_key;
};

struct ReadKeys {
  Runs<FeatureEntries> features;
  Ints given;
  Key* keys;
};

// It has two slots for each entry, from 2 * first on.
struct GroupEntries {
  std::size_t first;
  Key padding;
  std::uint32_t count;
  Placement placement;
  bool has_padding;
  bool counts;
};

constexpr std::uint32_t kNoSlot = ~std::uint32_t{0};  // That of padding.

// A hash set of each group's keys.
struct EntrySet {
  Runs<GroupEntries> groups;
  const Key* keys;  // These two by entry.
  std::uint32_t* slot_of;
  // 0, or one more than the first entry that has the key. After WriteKeys, the key's row.
  std::uint32_t* slots;
  std::uint32_t* uses;  // By slot, for the groups that count.
};

struct ClaimKeys : EntrySet {};

// All but the first entry of a key get `label_count`.
struct LabelKeys : EntrySet {
  std::uint32_t label_count;
  std::uint32_t* labels;
  std::uint32_t* order;
};

// Where each label starts among the sorted ones.
struct FindLabels {
  const std::uint32_t* labels;
  std::uint32_t count;
  std::uint32_t* starts;
};

struct LabelPlace {
  Key* keys;
  Key* repeats;  // Null unless the group counts.
  std::uint32_t start;
  RowId row;
};

struct WriteKeys : EntrySet {
  const std::uint32_t* labels;
  const std::uint32_t* order;
  const LabelPlace* places;
};

struct NumberIds : EntrySet {
  RowId* ids;
};

struct RepeatedKeys {
  std::size_t first;
  const Key* given;
  std::uint32_t* repeats;
};

struct ReadRepeats {
  Runs<RepeatedKeys> runs;
};

// Fetched rows have no padding: row r of a feature starts at r * dim.
struct FetchedFeature {
  std::size_t first;
  Bags bags;
  const RowId* ids;
  float* scales;  // Gets one over each bag's size, for a mean; or null.
  float* output;
  std::size_t stride;
  std::uint32_t dim;
  std::uint8_t shift;
  bool aligned;  // The rows and the output allow 16-byte accesses.
};

struct PoolFetched {
  Runs<FetchedFeature> features;
  const float* rows;
  const float* weights;  // May be null.
};

// Of `rows`, only the values and the dim are read.
struct AddFetchedWeightGradients : AddWeightGradients {};

}  // namespace keyrow::gpu
