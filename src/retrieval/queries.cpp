#include "retrieval/queries.h"

#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "retrieval/nearest.h"

namespace keyrow::retrieval {
namespace {

constexpr std::size_t kQueriesPerTask = 16;
// The limits on the searches whose results are held at once.
constexpr std::size_t kMaxHeldSearches = 4096;
constexpr std::size_t kMaxHeldItems = std::size_t{1} << 23;

struct Workspace {
  History history;
  Candidates candidates;
};

// Calls body(i, workspace) for each i below `count`. A thread keeps its workspace, since clearing a
// value for each item would take longer than a query.
template <class Body>
void for_queries(std::size_t count, const Body& body) {
  const std::size_t tasks = divide_up(count, kQueriesPerTask);
  parallel_for(tasks, threads_for(tasks, 1), [&](std::size_t task, int /*worker*/) {
    thread_local Workspace workspace;
    for (auto i = task * kQueriesPerTask; i < std::min(count, (task + 1) * kQueriesPerTask); ++i)
      body(i, workspace);
  });
}

}  // namespace

std::size_t run_queries(const ModelArrays& model, std::size_t count, const RankOptions& options,
                        const ReadHistory& read, const Answer& answer) {
  std::vector<std::size_t> wanted(count);
  for_queries(count, [&](std::size_t query, Workspace& own) {
    read(query, own.history);
    wanted[query] = answer(query, own.history, own.candidates, std::nullopt);
  });

  const std::size_t width = model.dim + 1;
  std::size_t searches = 0;
  for (std::size_t next = 0; next < count;) {
    std::vector<std::size_t> queries;
    std::vector<std::size_t> counts;
    for (std::size_t items = 0;
         next < count && queries.size() < kMaxHeldSearches && items < kMaxHeldItems; ++next) {
      if (wanted[next] == 0) continue;
      queries.push_back(next);
      items += counts.emplace_back(std::min(wanted[next], model.item_count()));
    }
    std::vector<float> vectors(queries.size() * width, options.bias_factor);
    for_queries(queries.size(), [&](std::size_t i, Workspace& own) {
      read(queries[i], own.history);
      own.history.direction(model, false, {&vectors[i * width], model.dim});
    });
    const auto nearest =
        nearest_items(model, {vectors.data(), queries.size(), width}, counts, options.search);
    for_queries(queries.size(), [&](std::size_t i, Workspace& own) {
      read(queries[i], own.history);
      answer(queries[i], own.history, own.candidates, nearest[i]);
    });
    searches += queries.size();
  }
  model.storage->check_unchanged();
  return searches;
}

}  // namespace keyrow::retrieval
