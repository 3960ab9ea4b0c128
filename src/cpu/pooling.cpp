#include "cpu/pooling.h"

#include <algorithm>

#include "base/parallel.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kPoolGrain = 768;

// The fewest tiles in each group with which the threads idle little during the last tasks. More
// would cost hits in the cache.
std::size_t balanced_tiles(std::size_t least, std::size_t groups, std::size_t threads) {
  std::size_t tiles = std::max(least, threads > 1 ? divide_up(2 * threads, groups) : 1);
  while (16 * round_up(groups * tiles, threads) > 17 * groups * tiles) ++tiles;
  return tiles;
}

}  // namespace

// A task is a tile of the output: some bags of adjacent features that together are a few cache
// lines wide. A thread works down the same features whose keys it found and whose rows it will
// update.
void pool(std::span<const PoolTask> features) {
  std::size_t work = 0;
  std::size_t columns = 0;
  std::size_t max_bags = 0;
  for (const PoolTask& feature : features) {
    const std::size_t ids = feature.offsets != nullptr ? feature.offsets[feature.end] : feature.end;
    work += (ids + feature.end) * (feature.rows.dim + 16) / 64;
    columns += feature.rows.dim;
    max_bags = std::max(max_bags, feature.end);
  }
  if (max_bags == 0) return;
  const std::size_t threads = threads_for(work, kPoolGrain);
  const std::size_t groups = std::clamp<std::size_t>(columns / 64, 1, features.size());
  const std::size_t height = std::clamp<std::size_t>(64 * columns / features.size(), 256, 2048);
  const std::size_t tiles =
      std::min(max_bags, balanced_tiles(divide_up(max_bags, height), groups, threads));
  const auto fill = [&](std::size_t task, int /*worker*/) {
    const std::size_t group = task / tiles;
    const std::size_t tile = task % tiles;
    for (std::size_t f = features.size() * group / groups;
         f < features.size() * (group + 1) / groups; ++f) {
      PoolTask part = features[f];
      part.begin = features[f].end * tile / tiles;
      part.end = features[f].end * (tile + 1) / tiles;
      if (part.begin < part.end) kernels().pool(part);
    }
  };
  parallel_for(groups * tiles, static_cast<int>(threads), Scheduling::kWorkStealing, fill);
}

}  // namespace keyrow::cpu
