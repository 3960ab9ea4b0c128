// What the kernels are given, as plain data. Their bodies are in kernels/.
//
// A body is `run(task, i)`, a function of a thread's number. No thread waits for another, and the
// results do not depend on their order. If there is a `limit(task)`, only numbers below it run: so
// a count that a kernel has left in GPU memory need not come back to the host.
//
// A task with a `shift` gives 2^shift adjacent threads, its lanes, to each item; a lane takes every
// 2^shift-th group of four columns. Where lanes must add something up, the body has two halves:
// `share(task, item, lane, carry)` and, with the lanes' total, `finish(task, item, lane, carry,
// total)`. If there is a `share_again`, it runs between them with the first total, and `finish`
// gets the total of its results.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/interaction.h"
#include "backend/snapshot.h"
#include "cuda/views.h"
#include "keyrow/lookup.h"
#include "math/update.h"

namespace keyrow::gpu {

// kernels/transfer.h

// Small arrays travel in a kernel's arguments, which needs no pinned memory and never waits.
struct WriteWords {
  static constexpr std::size_t kMost = 500;
  std::uint64_t* to;
  std::uint64_t words[kMost];
};

struct FillFloats {
  float* values;
  float value;
};

// Output row i is row index[i] of the matrix, or row i without an index. A lane moves a Unit.
template <class Unit>
struct GatherRows {
  const char* matrix;
  std::size_t rows;
  std::size_t stride;
  std::size_t row_bytes;
  Ints index;
  std::size_t count;
  char* output;
  Post post;
  int shift;
};
constexpr int kGatherRun = 4;  // Rows per thread.
struct alignas(16) Bytes16 {
  std::uint32_t words[4];
};

// kernels/bags.h

// Writes 0 and then each length, or kSaturated for a bad one.
struct ReadLengths {
  Ints lengths;
  std::int64_t ids;
  std::uint32_t* offsets;
};

// Writes each offset and then the end, or sets `refused`. `input_starts` ends with `ids`.
struct CheckOffsets {
  Ints given;
  std::size_t given_count;
  std::uint32_t samples;
  std::int64_t ids;
  const std::uint64_t* input_starts;
  std::uint32_t* offsets;
  std::uint64_t* refused;
  std::uint64_t* ragged;  // By input.
};

struct ExplainRefusal {
  const std::uint64_t* refused;
  Ints given;
  std::size_t given_count;
  BagFormat format;
  std::int64_t ids;
  Post post;
};

// kernels/search.h

enum class OnMiss : std::uint8_t { kNothing, kCount, kInsert };

struct Search {
  std::size_t first;
  std::size_t first_key;
  Key* kept;  // Gets a copy of the keys, unless null.
  std::uint32_t table;
  OnMiss on_miss;
};

struct FindRows {
  Runs<Search> searches;
  const TableView* tables;
  Ints keys;
  const std::uint64_t* refused;  // If set, all are kNoRow and nothing else happens.
  RowId* ids;
  List<Miss> misses;
};

struct ClaimSlots {
  const TableView* tables;
  List<Miss> misses;
  const std::uint64_t* counts;  // A new member's first count, by Miss; or null for 0.
};

// Completes the claimed slots, gives new rows their first values, and hands each Miss its row.
struct SettleMisses {
  const TableView* tables;
  List<Miss> misses;
  RowId* ids;  // May be null.
  int shift;
};

struct CountMissing {
  TableView table;
  Ints keys;
  std::uint64_t* missing;
  std::uint64_t* first_padding;  // The greatest ~position of the padding key.
};

struct ContainsKeys {
  SetView set;
  Ints keys;
  bool* found;
};

struct EraseKeys {
  SetView set;
  Ints keys;
};

// Takes the table's padding key, and those that have a row, out of `waiting`.
struct ForgetAdmitted {
  TableView table;
  SetView waiting;
  Ints keys;
};

struct MarkKeys {
  SetView set;
  Ints keys;
  bool clear;  // Or else a member's mark becomes 1 + the last position of its key.
};

// These four run over a set's members.
struct EraseUnmarked {
  SetView set;
};
struct RefillSlots {
  SetView set;
};
struct ListKeys {
  SetView set;
  List<Key> keys;
  std::size_t skipped = 0;
  std::uint32_t saved_bits = 0;
};
struct MarkSaved {
  SetView set;
  std::uint32_t bit;
};

struct ReportTallies {
  const TableView* tables;
};

// kernels/rows.h

// Each is a dense array on the caller's side: floats, the row type, floats, and KeyUsage.
enum class RowPart : std::uint8_t { kValues, kStored, kState, kUsage };

struct RowAccess {
  TableView table;
  Ints keys;
  RowPart part;
  std::size_t stride;  // In elements.
  int shift;
};

struct ReadRows : RowAccess {
  void* data;
};

// The keys are members, and marked: only the last of equal ones writes.
struct WriteRows : RowAccess {
  const void* data;  // Null for a Usage that is as good as new.
};

// For marked keys too: state that is not finite starts afresh.
struct MendState {
  TableView table;
  Ints keys;
  int shift;
};

struct FindBadValue {
  const float* values;
  std::size_t columns;
  std::size_t stride;
  RowType dtype;
  std::uint64_t* first;  // The greatest ~position of one that would not stay finite.
};

// kernels/pool.h

struct PoolFeature {
  std::size_t first;
  Bags bags;
  const RowId* ids;
  float* scales;  // Gets one over each bag's size, for a mean; or null.
  float* output;
  std::size_t stride;
  std::uint32_t table;
  std::uint8_t shift;
  bool may_copy;  // No weights, and as many ids as bags. If one each, a thread takes kGatherRun.
  bool previews;
  bool aligned;  // The output allows 16-byte accesses.
};

template <bool kPreviews>
struct PoolRows {
  Runs<PoolFeature> features;
  const TableView* tables;
  Ints keys;
  const float* weights;  // May be null.
  const std::uint64_t* refused;
};

// The rows that one feature of a lookup read, and the gradient of its output.
struct Source {
  std::size_t first;
  Bags bags;
  const RowId* ids;
  const float* weights;  // The batch's, or null.
  const float* scales;
  const Member* members;  // Null if none has been removed since the lookup.
  std::uint64_t epoch;
  const float* gradient;
  std::size_t stride;
  float scale;
  std::uint32_t base;  // What turns its table's rows into labels.
};

struct AddWeightGradients {
  Source source;
  RowsView rows;
  float* result;
  int shift;
};

// kernels/sums.h. An id's label says which row of which table it adds to; 0 is none.

struct alignas(16) Term {
  const void* values;
  float scale;
};

// A label's terms.
struct Segment {
  std::uint32_t label;
  std::uint32_t begin;
  std::uint32_t end;
};
constexpr std::uint32_t kPiece = 128;  // A longer segment is summed in pieces of this many.

struct Entries {
  std::uint32_t* labels;
  std::uint32_t* order;
  Term* terms;
};

struct ListGradients {
  Runs<Source> sources;
  Entries entries;
};

// An index outside the rows adds nothing: the forward pass has reported it.
struct ListIndexed {
  Ints index;
  std::size_t rows;
  const char* addends;
  std::size_t stride;  // In bytes.
  Entries entries;
};

// From sorted entries. The terms of a segment that has pieces are those pieces' sums, from `count`.
struct FindSegments {
  Entries sorted;
  std::uint32_t count;
  Term* terms;
  List<Segment> segments;
  List<Segment> pieces;
  char* piece_sums;
  std::size_t piece_bytes;
};

struct Target {
  std::size_t first;  // The label of row 0.
  RowsView rows;
  const Member* members;
  std::uint32_t* saved;
  Tally* tally;
  math::Coefficients coefficients;
  std::uint64_t noise_seed;
  bool aligned;  // All of its terms allow 16-byte accesses.
};

struct Sums {
  Runs<Target> targets;
  const Term* terms;
  List<Segment> segments;
  int shift;
};

template <class Real>
struct SumPieces : Sums {
  char* piece_sums;
  std::size_t piece_bytes;
};

// Label r + 1 is row r of the dense result.
template <class Real>
struct WriteSums : Sums {
  Real* result;
};

// kernels/update.h

template <class Rule>
struct UpdateRows : Sums {};
struct UpdateRowwise : Sums {};

// ExactSum's bins as 32-bit digits, in several copies so that threads seldom meet.
struct SquareBins {
  static constexpr int kCopies = 16;
  std::uint64_t digits[kCopies][64][3];
  std::uint64_t infinities;
  std::uint64_t nans;
};

struct AddSquares : Sums {
  SquareBins* bins;
};

// kernels/retention.h. Each table has two views in `tables`: its own, then its waiting keys'.

struct Uses {
  std::size_t first;
  const RowId* ids;
  const Key* keys;               // Null unless the table makes keys wait.
  const std::uint32_t* repeats;  // May be null.
  const std::uint64_t* refused;
  std::uint64_t epoch;
  std::uint32_t table;
};

struct CountUses {
  Runs<Uses> uses;
  const TableView* tables;
  List<Miss> waiting;
};

struct CountWaiting {
  const TableView* tables;
  List<Miss> waiting;
};

struct AdmitKeys {
  const TableView* tables;
  const std::uint64_t* min_counts;  // By view.
  List<Miss> waiting;
  List<Miss> admitted;
  std::uint64_t* counts;
};

// Members go in the order of their ranks: three numbers, compared in turn.
constexpr int kRankFields = 3;

// The search for the rank up to which members go, a byte at a time from the top.
struct Selection {
  static constexpr int kCopies = 16;
  std::uint32_t histogram[kCopies][256];
  std::uint32_t totals[256];
  std::uint64_t arrivals;
  std::uint64_t wanted;  // Among the members that match `prefix` where `mask` is set.
  std::uint64_t prefix[kRankFields];
  std::uint64_t mask[kRankFields];
  bool evicts;
  bool searching;
};

struct Trim {
  std::size_t first;
  SetView set;
  std::uint32_t capacity;
  std::uint32_t threads;  // Each takes the members this far apart.
  std::uint64_t most_members;
  std::uint64_t oldest_kept;
  std::uint64_t horizon;  // No member was last used before it.
  bool by_count;
  Selection* selection;
};

struct EvictExpired {
  Runs<Trim> trims;
};
struct StartSelection {
  const Trim* trims;
};
struct RankByte {
  Runs<Trim> trims;
  int field;
  int bit;
};
struct CountRanks : RankByte {};
struct ChooseByte : RankByte {};  // 256 threads for each set.
struct EvictSelected {
  Runs<Trim> trims;
};

// kernels/interaction.h

struct Interaction {
  Vectors<const float> vectors;
  bool aligned;           // All vectors allow 16-byte accesses.
  std::uint32_t threads;  // For each sample.
  std::size_t stride;     // Of the result, or of its gradient.
};
// A thread makes the products of four vectors with four others.
struct MultiplyVectors : Interaction {
  float* result;
};
// A thread makes four columns of the gradients of four vectors.
struct InteractionGradients : Interaction {
  const float* upstream;
  Vectors<float> gradients;
};

}  // namespace keyrow::gpu
