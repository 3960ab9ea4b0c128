#include "cpu/bags.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/parallel.h"

namespace keyrow::cpu {
namespace {

[[noreturn]] void explain_lengths(const JaggedBatch& batch) {
  const auto ids = static_cast<std::int64_t>(batch.keys.size());
  std::int64_t total = 0;
  for (std::size_t i = 0; i < batch.bags.size(); ++i) {
    const std::int64_t length = batch.bags[i];
    if (length < 0) fail("lookup", "lengths[", i, "] = ", length, " is negative");
    if (length > ids) {
      fail("lookup", "lengths[", i, "] = ", length, " is more than the number of ids, ", ids);
    }
    total += length;
  }
  fail("lookup", "the lengths add up to ", total, ", which is not the number of ids, ", ids);
}

[[noreturn]] void explain_offsets(const JaggedBatch& batch) {
  const IntView offsets = batch.bags;
  if (offsets.size() == 0) fail("lookup", "there are ", batch.keys.size(), " ids but no offsets");
  if (offsets[0] != 0) fail("lookup", "offsets[0] = ", offsets[0], " must be 0");
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] < offsets[i - 1]) {
      fail("lookup", "offsets[", i, "] = ", offsets[i], " is less than offsets[", i - 1,
           "] = ", offsets[i - 1]);
    }
  }
  const std::size_t last = offsets.size() - 1;
  fail("lookup", "the last offset, offsets[", last, "] = ", offsets[last],
       batch.format == BagFormat::kStarts ? ", is more than" : ", is not", " the number of ids, ",
       batch.keys.size());
}

// Reads the lengths of `count` bags, the last of which may be a special case. A negative length
// arrives as a huge one.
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
      return read_input(at, count, at(count - 1), input, offsets);
    }
    const bool open_end = batch.format == BagFormat::kStarts && index + 1 == batch.inputs;
    const std::uint64_t end = open_end ? batch.keys.size() : at(count);
    return read_input([=](std::size_t b) { return at(b + 1) - at(b); }, count, end - at(count - 1),
                      input, offsets);
  });
}

}  // namespace

Bags::Bags(const JaggedBatch& batch) : inputs_(batch.inputs) {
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
  if (valid && total == batch.keys.size() && !(has_offsets && batch.bags[0] != 0)) return;
  if (uniform) fail("lookup", batch.keys.size(), " ids do not fill ", bags, " bags evenly");
  if (batch.format == BagFormat::kLengths) explain_lengths(batch);
  explain_offsets(batch);
}

}  // namespace keyrow::cpu
