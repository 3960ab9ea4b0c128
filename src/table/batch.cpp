#include "table/batch.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace keyrow {

void check_sizes(const JaggedBatch& batch) {
  constexpr std::size_t kMaxIds = std::numeric_limits<std::int32_t>::max();
  if (std::max({batch.keys.size(), batch.inputs, batch.samples}) > kMaxIds) {
    fail("lookup", "the batch has ", batch.keys.size(), " ids, ", batch.inputs, " inputs and ",
         batch.samples, " samples, and the limit for each is ", kMaxIds);
  }
  const std::size_t expected =
      batch.inputs * batch.samples + (batch.format == BagFormat::kOffsets ? 1 : 0);
  if (batch.format != BagFormat::kUniform && batch.bags.size() != expected) {
    fail("lookup", "there are ", batch.bags.size(),
         batch.format == BagFormat::kLengths ? " lengths" : " offsets", ", but ", batch.inputs,
         " inputs of ", batch.samples, " samples need ", expected);
  }
  if (batch.weights && batch.weights->size() != batch.keys.size()) {
    fail("lookup", "there are ", batch.weights->size(), " weights for ", batch.keys.size(), " ids");
  }
  if (!batch.repeats.empty() && batch.repeats.size() != batch.keys.size()) {
    fail("lookup", "there are ", batch.repeats.size(), " repeats for ", batch.keys.size(), " ids");
  }
  if (const auto counts = batch.ids_per_input; !counts.empty()) {
    std::size_t total = 0;
    for (const std::size_t count : counts) total += std::min(count, kMaxIds + 1);
    if (counts.size() != batch.inputs || total != batch.keys.size()) {
      fail("lookup", "the stated numbers of ids are for ", counts.size(), " inputs and ", total,
           " ids, but the batch has ", batch.inputs, " and ", batch.keys.size());
    }
  }
}

void check_batch(std::span<const Feature> features, const JaggedBatch& batch) {
  if (features.empty()) fail("lookup", "there must be at least one feature");
  for (const Feature& feature : features) {
    if (feature.input >= batch.inputs) {
      fail("lookup", "a feature reads input ", feature.input, " of a batch with ", batch.inputs);
    }
  }
  check_sizes(batch);
}

HostBags checked_bags(std::span<const Feature> features, const JaggedBatch& batch) {
  check_batch(features, batch);
  return HostBags(batch);
}

}  // namespace keyrow
