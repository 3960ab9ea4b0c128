#include "cpu/sorted_sums.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "cpu/plan.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kBlockFloats = 1024;

std::size_t term_count(const FeaturePlan& feature) {
  return feature.weights != nullptr ? feature.count : feature.bags;
}

// The common case needs no list of terms: their addresses follow from their numbers.
bool needs_term_list(const StepJob& job) {
  const FeaturePlan& feature = feature_of(job.gradients[0]);
  return job.gradients.size() > 1 || feature.weights != nullptr || feature.scales != nullptr;
}

Terms collect_terms(const StepJob& job, Term* list) {
  if (!needs_term_list(job)) {
    const PendingGradient& only = job.gradients[0];
    return {nullptr, only.values, only.stride, only.scale * job.sign};
  }
  Term* next = list;
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    for (std::size_t bag = 0; bag < feature.bags; ++bag) {
      const float mean = feature.scales != nullptr ? feature.scales[bag] : 1.0F;
      const Term term = {gradient.values + bag * gradient.stride, mean * gradient.scale * job.sign};
      if (feature.weights == nullptr) {
        *next++ = term;
        continue;
      }
      for (std::size_t i = feature.bag_start(bag); i < feature.bag_start(bag + 1); ++i) {
        *next++ = {term.gradient, term.scale * feature.weights[i]};
      }
    }
  }
  return {list, nullptr, 0, 0};
}

// Writes an entry for each id whose row is `wanted`, and returns the end.
template <class Wanted>
Entry* append_entries(const FeaturePlan& feature, std::size_t first_term, Entry* next,
                      const Wanted& wanted) {
  const RowId* ids = feature.ids;
  const auto append = [&](std::size_t i, std::size_t term) {
    const RowId row = ids[i];
    *next = make_entry(row, first_term + term);
    next += wanted(row) ? 1 : 0;
  };
  if (feature.offsets == nullptr || feature.weights != nullptr) {
    for (std::size_t i = 0, count = feature.count; i < count; ++i) append(i, i);
  } else {
    for (std::size_t bag = 0, i = 0, bags = feature.bags; bag < bags; ++bag) {
      for (const std::size_t end = feature.offsets[bag + 1]; i < end; ++i) append(i, bag);
    }
  }
  return next;
}

// Threads take rows in runs, so that they share neither cache lines nor page tables. A run is at
// least 16 rows, and a 64th of the power of two below it: short among the first rows, which tend to
// be the hottest, and long further on.
std::size_t part_of(RowId row, std::size_t parts) {
  const auto run =
      std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(row / 16))) >> 17;
  return std::size_t{run * 0x9e3779b9U} * parts >> 32;
}

std::size_t collect_entries(const StepJob& job, std::size_t part, std::size_t parts,
                            Entry* entries) {
  const auto in_part = [=](RowId row) {
    return static_cast<bool>((row != kNoRow) & (part_of(row, parts) == part));
  };
  const RowStorage& rows = store_of(job).rows();
  Entry* next = entries;
  std::size_t first_term = 0;
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    if (feature.releases != rows.releases()) {
      next = append_entries(feature, first_term, next, [&](RowId row) {
        return in_part(row) && !rows.released_since(row, feature.releases);
      });
    } else if (parts > 1) {
      next = append_entries(feature, first_term, next, in_part);
    } else {
      next = append_entries(feature, first_term, next, [](RowId row) { return row != kNoRow; });
    }
    first_term += term_count(feature);
  }
  return next - entries;
}

}  // namespace

void SortedSums::Capacity::add(const StepJob& job, std::size_t ids) {
  std::size_t job_terms = 0;
  for (const PendingGradient& gradient : job.gradients)
    job_terms += term_count(feature_of(gradient));
  if (std::max(ids, job_terms) >= std::numeric_limits<std::uint32_t>::max()) {
    fail("step", "a table has gradients for ", std::max(ids, job_terms),
         " ids or bags, and one step takes fewer than 2^32; step more often");
  }
  entries = std::max(entries, ids);
  if (needs_term_list(job)) terms = std::max(terms, job_terms);
  dim = std::max(dim, store_of(job).dim());
}

SortedSums::SortedSums(const Capacity& capacity)
    : grouper_(capacity.entries),
      terms_(capacity.terms),
      sums_(std::max(capacity.dim, kBlockFloats)) {}

void SortedSums::run(const StepJob& job, std::size_t part, std::size_t parts, SumBlock block,
                     const SumConsumer& consume) {
  const CpuStore& store = store_of(job);
  const std::size_t entries = collect_entries(job, part, parts, grouper_.entries());
  const Terms terms = collect_terms(job, terms_.data());
  const Groups groups = grouper_.group(entries, store.rows().end());
  const std::size_t block_rows = std::max<std::size_t>(kBlockFloats / store.dim(), 1);
  block.sums = sums_.data();
  for (std::size_t g = 0; g < groups.count; g += block_rows) {
    block.ids = groups.ids + g;
    block.count = std::min(block_rows, groups.count - g);
    block.is_first = g == 0;
    kernels().sum({.terms = terms,
                   .entries = groups.entries,
                   .bounds = groups.bounds + g,
                   .count = block.count,
                   .dim = store.dim(),
                   .sums = block.sums});
    consume(block);
  }
}

}  // namespace keyrow::cpu
