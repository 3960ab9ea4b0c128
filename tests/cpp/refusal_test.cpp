// A refused call names the cause and changes nothing.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "base/buffer.h"
#include "base/memory_check.h"
#include "keyrow/snapshot.h"
#include "support.h"

namespace {

// Once this has counted down to 0, every allocation fails.
std::atomic<std::int64_t> allocations_left = -1;

void* allocate(std::size_t bytes, std::size_t alignment) {
  if (allocations_left == 0) throw std::bad_alloc();
  if (allocations_left > 0) --allocations_left;
  void* data = nullptr;
  if (posix_memalign(&data, alignment, bytes) != 0) throw std::bad_alloc();
  return data;
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) { return allocate(bytes, 16); }
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::size_t) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::align_val_t) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::size_t, std::align_val_t) noexcept {
  std::free(data);
}

namespace keyrow::test {
namespace {

std::string refusal(const Keys& bags, BagFormat format, std::size_t samples) {
  const Table table = table_of({.dim = 2});
  const Keys keys = {1, 2, 3, 4, 5};
  Floats output(samples * 2);
  std::string message = message_of([&] {
    lookup(std::vector{Feature{table}},
           {.keys = keys, .bags = bags, .format = format, .samples = samples},
           {output.data(), samples, 2});
  });
  EXPECT_EQ(table.size(), 0);
  return message;
}

TEST(Refusal, MalformedBags) {
  constexpr Key kHuge = std::numeric_limits<Key>::max();
  EXPECT_EQ(refusal({0, 3, 2, 5}, BagFormat::kOffsets, 3),
            "[lookup] offsets[2] = 2 is less than offsets[1] = 3");
  EXPECT_EQ(refusal({0, 2, 4}, BagFormat::kOffsets, 2),
            "[lookup] the last offset, offsets[2] = 4, is not the number of ids, 5");
  EXPECT_EQ(refusal({1, 6}, BagFormat::kOffsets, 1), "[lookup] offsets[0] = 1 must be 0");
  EXPECT_EQ(refusal({0, kHuge, -kHuge, 5}, BagFormat::kOffsets, 3).substr(0, 19),
            "[lookup] offsets[2]");
  EXPECT_EQ(refusal({0, 6}, BagFormat::kStarts, 2),
            "[lookup] the last offset, offsets[1] = 6, is more than the number of ids, 5");
  EXPECT_EQ(refusal({}, BagFormat::kStarts, 0), "[lookup] there are 5 ids but no offsets");
  EXPECT_EQ(refusal({3, -1, 3}, BagFormat::kLengths, 3), "[lookup] lengths[1] = -1 is negative");
  EXPECT_EQ(refusal({kHuge, kHuge, 7}, BagFormat::kLengths, 3).substr(0, 19),
            "[lookup] lengths[0]");
  EXPECT_EQ(refusal({1, 1}, BagFormat::kLengths, 2),
            "[lookup] the lengths add up to 2, which is not the number of ids, 5");
  EXPECT_EQ(refusal({0, 5}, BagFormat::kOffsets, 2),
            "[lookup] there are 2 offsets, but 1 inputs of 2 samples need 3");
  EXPECT_EQ(refusal({}, BagFormat::kUniform, 2), "[lookup] 5 ids do not fill 2 bags evenly");
}

TEST(Refusal, WrongShapes) {
  Table table = table_of({.dim = 2});
  Floats values(6);
  EXPECT_EQ(message_of([&] {
              table.set(Keys{1, 2}, {values.data(), 2, 3});
            }),
            "[set] the shape of the values is [2, 3], and must be [2, 2]");
  const Rows rows(table, {1});
  EXPECT_EQ(message_of([&] {
              backward(rows.plan, {{values.data(), 3, 2}});
            }),
            "[backward] the shape of the gradient is [3, 2], and must be [1, 2]");
  EXPECT_EQ(message_of([] { table_of({.dim = 8193}); }),
            "[table] dim = 8193 must be from 1 to 8192");
}

// None of this memory is touched.
TEST(Refusal, MoreMemoryThanTheMachineHasInSeveralParts) {
  const std::size_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const auto announce = [&] {
    for (int part = 0; part < 1000; ++part) expect_memory(machine / 100);
  };
  EXPECT_NO_THROW(announce());
  const MemoryTally tally;
  EXPECT_THROW(announce(), std::bad_alloc);
}

TEST(Refusal, AnOptimizerThatWasReplaced) {
  const Table table = table_of({.dim = 1, .init = Constant{1}});
  Optimizer old({&table, 1}, Sgd{.lr = 1});
  Optimizer newer({&table, 1}, Sgd{.lr = 0.5});
  Rows(table, {4}).backward(1);
  EXPECT_THROW(old.step(), std::logic_error);
  old.zero_grad();
  newer.step();
  EXPECT_EQ(rows_of(table, {4}), Floats{0.5});
}

// Each call is refused at its first, second, ... allocation until it goes through. The result must
// be that of a run in which nothing failed.
TEST(Refusal, ExhaustedMemoryAtEveryAllocation) {
  int refusals = 0;
  const auto train = [&](bool failing) {
    std::vector tables = {table_of({.name = "a", .dim = 4}),
                          table_of({.name = "b", .dim = 3, .min_count = 2, .max_rows = 2})};
    const auto contents = [&] {
      return std::pair(rows_of(tables[0], tables[0].keys()), rows_of(tables[1], tables[1].keys()));
    };
    const auto insist = [&](const auto& call) {
      const auto before = contents();
      for (std::int64_t allowed = 0;; ++allowed) {
        empty_pool();  // Or blocks that are used again could not be refused.
        allocations_left = failing ? allowed : -1;
        try {
          call();
          allocations_left = -1;
          return;
        } catch (const std::bad_alloc&) {
          allocations_left = -1;
          ++refusals;
          EXPECT_EQ(contents(), before);
        }
      }
    };
    const std::vector<Feature> features = {
        {tables[0], 0, Pooling::kMean}, {tables[1]}, {tables[0]}};
    Optimizer optimizer;
    insist([&] { optimizer.add_group(tables, AdamW{}); });
    for (Key round = 0; round < 3; ++round) {
      const Keys keys = {round, round + 1, 9, 9};
      const Keys offsets = {0, 3, 4};
      Floats output(22);
      std::optional<Plan> plan;
      const JaggedBatch batch = {.keys = keys, .bags = offsets, .samples = 2};
      insist([&] { plan = lookup(features, batch, {output.data(), 2, 11}); });
      insist([&] { backward(*plan, {{output.data(), 2, 11}}); });
      insist([&] { optimizer.step(); });
      insist([&] { tables[1].erase(std::array{round}); });
      insist([&] { tables[1].set(std::array{100 + round}, {output.data(), 1, 3}); });
      const TableSnapshot snapshot = take_snapshot(tables[1]);
      set_rows(tables[1], {-1}, {1, 2, 3});
      insist([&] { restore(tables[1], snapshot); });
    }
    return contents();
  };
  EXPECT_EQ(train(true), train(false));
  EXPECT_GT(refusals, 50);
}

}  // namespace
}  // namespace keyrow::test
