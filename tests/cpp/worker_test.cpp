#include "keyrow/shard/worker.h"

#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support.h"

namespace keyrow::test {
namespace {

using shard::Worker;

class TwoWorkers : public testing::Test {
 protected:
  static void post(Worker& from, Worker& to, std::string_view channel, std::string_view activity) {
    const std::array<std::string_view, 2> parts = {};
    to.answer(from.post(channel, activity, parts)[to.rank()]);
  }

  static std::string failure_of(const std::function<void()>& call) {
    try {
      call();
    } catch (const std::logic_error& error) {
      return error.what();
    }
    return "";
  }

  Worker first_{0, 2, 60};
  Worker second_{1, 2, 60};
};

TEST_F(TwoWorkers, TrainAndReadAsOneTable) {
  const TableOptions options = {.dim = 3, .min_count = 3};
  const std::vector<Table> tables = {Table(options), Table(options), Table(options)};
  const std::array workers = {&first_, &second_};
  for (Worker* worker : workers) worker->add_table(7, tables[worker->rank()], std::nullopt);
  const Feature whole = {tables[2]};
  Optimizer optimizer(tables, Sgd{.lr = 1});
  Random random(2);
  Keys keys(200);
  const JaggedBatch batch = {keys, {}, BagFormat::kUniform, 1, keys.size()};
  Floats rows(3 * keys.size());
  for (int step = 0; step < 3; ++step) {
    std::array<std::vector<std::string>, 2> sent = {{{"", ""}, {"", ""}}};
    // In one step, the first worker has no gradient.
    for (int sender = step == 1 ? 1 : 0; sender < 2; ++sender) {
      for (Key& key : keys) key = static_cast<Key>(random() % 150);
      const Floats values = random_floats(random, rows.size());
      const MatrixView<const float> gradient = {values.data(), keys.size(), 3};
      sent[sender] = workers[sender]->split_gradient(7, keys, gradient);
      backward(lookup({&whole, 1}, batch, {rows.data(), keys.size(), 3}), {gradient});
    }
    for (int r = 0; r < 2; ++r)
      workers[r]->add_gradients(7, std::array<std::string_view, 2>{sent[0][r], sent[1][r]});
    optimizer.step();
  }
  const shard::RowRequests asked = second_.request_rows(7, keys, LookupMode::kFind);
  const std::string answers = first_.answer(asked.requests[0]) + second_.answer(asked.requests[1]);
  Floats fetched(answers.size() / sizeof(float));
  std::memcpy(fetched.data(), answers.data(), answers.size());
  rows = rows_of(tables[2], keys);
  for (std::size_t i = 0; i < rows.size(); ++i)
    ASSERT_NEAR(fetched.at(3 * asked.rows[i / 3] + i % 3), rows[i], 1e-5);
  EXPECT_EQ(tables[0].size() + tables[1].size(), tables[2].size());
  EXPECT_GT(tables[2].size(), 100);
}

TEST_F(TwoWorkers, AFailureStopsLookupsAndExchanges) {
  post(first_, second_, "step", "is in a step");
  post(second_, first_, Worker::kFailureChannel, "has failed (KeyError)");
  const std::string cause = "[workers] worker 1 has failed (KeyError)";
  EXPECT_EQ(failure_of([&] { first_.request_rows(1, {}, LookupMode::kFind); }), cause);
  EXPECT_EQ(failure_of([&] { first_.wait("step"); }), cause);
  EXPECT_EQ(failure_of([&] { first_.fail_job("worker 0 has lost worker 1"); }), cause);
}

TEST_F(TwoWorkers, AFailureSparesAnExchangeThatIsComplete) {
  post(first_, second_, Worker::kExclusiveChannel, "is in a save");
  post(second_, first_, Worker::kExclusiveChannel, "is in a save");
  post(second_, first_, Worker::kFailureChannel, "has failed");
  EXPECT_EQ(first_.wait(Worker::kExclusiveChannel), shard::Requests(2));
  EXPECT_EQ(first_.collect(Worker::kExclusiveChannel).size(), 2U);
  EXPECT_EQ(failure_of([&] { post(first_, second_, "step", "is in a step"); }),
            "[workers] worker 1 has failed");
}

TEST_F(TwoWorkers, ADisagreementIsReportedBeforeTheLossThatItCauses) {
  post(first_, second_, "step", "is in a step");
  post(second_, first_, Worker::kExclusiveChannel, "has ended");
  EXPECT_TRUE(failure_of([&] {
                first_.fail_job("worker 0 has lost worker 1");
              }).starts_with("[workers] worker 1 has ended, while worker 0 is in a step"));
}

}  // namespace
}  // namespace keyrow::test
