#include "shard/message.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "table/state.h"

namespace keyrow::shard {

std::vector<KeyGroup> groups_of(std::span<const Feature> features, bool pooled) {
  std::vector<KeyGroup> groups;
  for (std::size_t f = 0; f < features.size(); ++f) {
    const Table& table = features[f].table;
    const auto has_table = [&](const KeyGroup& group) {
      return features[group.features[0]].table == table;
    };
    const auto found = pooled ? std::ranges::find_if(groups, has_table) : groups.end();
    if (found != groups.end()) {
      found->features.push_back(f);
      continue;
    }
    const bool counts = evicts(table.options()) || table.options().min_count > 1;
    groups.push_back(
        {table.dim(), state_of(table).placement, table.options().padding_idx, counts, {f}});
  }
  if (groups.empty()) fail("lookup", "there must be at least one feature");
  return groups;
}

Layout::Layout(std::span<const KeyGroup> groups, std::span<const std::int64_t> header)
    : start(header[kHeaderPlace]) {
  parts.reserve(groups.size());
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const auto count = static_cast<std::size_t>(header[kHeaderCounts + g]);
    if (count > 0) floats = round_up(start + floats, groups[g].dim) - start;
    parts.push_back({count, words, 0, floats});
    words += count;
    floats += count * groups[g].dim;
  }
  for (std::size_t g = 0; g < groups.size(); ++g) {
    parts[g].repeats = words;
    words += groups[g].counts ? parts[g].count : 0;
  }
}

MessageSizes sizes_of(std::span<const Layout> layouts) {
  MessageSizes sizes;
  sizes.words.reserve(layouts.size());
  sizes.floats.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    sizes.words.push_back(layout.words);
    sizes.floats.push_back(layout.floats);
  }
  return sizes;
}

}  // namespace keyrow::shard
