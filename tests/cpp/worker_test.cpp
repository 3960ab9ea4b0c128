#include "keyrow/shard/worker.h"

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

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
