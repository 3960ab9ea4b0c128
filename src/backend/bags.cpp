#include "backend/bags.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backend/faults.h"
#include "base/error.h"
#include "base/parallel.h"

namespace keyrow {
namespace {

// Turns the lengths of `count` bags into offsets, and returns whether they are valid. `length(b)`
// gives all but the last, which is `last`. A negative length arrives as a huge one.
template <class Length>
bool read_input(const Length& length, std::size_t count, std::uint64_t last, InputBags& input,
                std::uint32_t* offsets) {
  std::uint64_t total = last;
  std::uint64_t bits = last ^ 1;
  for (std::size_t b = 0; b + 1 < count; ++b) {
    total += length(b);
    bits |= length(b) ^ 1;
  }
  if ((bits | total) >> 31 != 0) return false;
  input.count = total;
  if (bits == 0) return true;
  std::uint64_t end = 0;
  offsets[0] = 0;
  for (std::size_t b = 1; b < count; ++b) {
    // The bound holds even if another thread writes to the caller's array meanwhile.
    end = std::min(total, end + (length(b - 1) & 0x7fffffff));
    offsets[b] = static_cast<std::uint32_t>(end);
  }
  offsets[count] = static_cast<std::uint32_t>(total);
  input.offsets = offsets;
  return true;
}

// The commonest case, at the speed of memcmp: each length equals the one after it.
template <class Int>
bool are_all_one(const Int* lengths, std::size_t count) {
  return count >> 31 == 0 && lengths[0] == 1 &&
         std::memcmp(lengths, lengths + 1, (count - 1) * sizeof(Int)) == 0;
}

bool read_input(const JaggedBatch& batch, std::size_t index, InputBags& input,
                std::uint32_t* offsets) {
  const std::size_t count = batch.samples;
  if (batch.format == BagFormat::kUniform) {
    const std::uint64_t length = batch.keys.size() / (batch.inputs * count);
    return read_input([=](std::size_t) { return length; }, count, length, input, offsets);
  }
  return batch.bags.visit([&](const auto* all) {
    const auto at = [values = all + index * count](std::size_t b) {
      return static_cast<std::uint64_t>(std::int64_t{values[b]});
    };
    if (batch.format == BagFormat::kLengths) {
      if (are_all_one(all + index * count, count)) {
        input.count = count;
        return true;
      }
      return read_input(at, count, at(count - 1), input, offsets);
    }
    const bool open_end = batch.format == BagFormat::kStarts && index + 1 == batch.inputs;
    const std::uint64_t end = open_end ? batch.keys.size() : at(count);
    return read_input([=](std::size_t b) { return at(b + 1) - at(b); }, count, end - at(count - 1),
                      input, offsets);
  });
}

}  // namespace

HostBags::HostBags(const JaggedBatch& batch) : inputs_(batch.inputs) {
  const std::size_t bags = batch.inputs * batch.samples;
  const bool uniform = batch.format == BagFormat::kUniform;
  std::atomic<bool> valid = true;
  if (uniform && batch.keys.size() == bags) {
    for (InputBags& input : inputs_) input.count = batch.samples;
  } else if (bags > 0) {
    offsets_ = Buffer<std::uint32_t>(bags + batch.inputs);
    parallel_for(batch.inputs, threads_for(bags, 1 << 14), [&](std::size_t i, int /*worker*/) {
      if (!read_input(batch, i, inputs_[i], &offsets_[i * (batch.samples + 1)])) valid = false;
    });
  }
  std::size_t total = 0;
  for (InputBags& input : inputs_) {
    input.first = total;
    total += input.count;
  }
  const bool has_offsets = !uniform && batch.format != BagFormat::kLengths && batch.bags.size() > 0;
  if (valid && total == batch.keys.size() && !(has_offsets && batch.bags[0] != 0)) {
    if (batch.ids_per_input.empty()) return;
    if (std::ranges::equal(batch.ids_per_input, inputs_, {}, {}, &InputBags::count)) return;
    report({BagFault::Kind::kIdsPerInput, 0, 0, 0});
  }
  if (uniform) fail("lookup", batch.keys.size(), " ids do not fill ", bags, " bags evenly");
  report(first_fault(batch.bags, batch.bags.size(), batch.format, batch.keys.size()));
}

}  // namespace keyrow
