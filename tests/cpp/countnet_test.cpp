#include "keyrow/countnet.h"

#include <unistd.h>

#include <bit>
#include <cmath>
#include <map>

#include "base/random.h"
#include "support.h"

namespace keyrow::test {
namespace {

const ColumnNames kLogColumns = {.numbers = {"price"}, .ids = {"user", "item", "tags"}};

// A log with a number, a rare id, a frequent id and a bag. It takes nothing from <random>, whose
// distributions differ between libraries.
struct SmallLog {
  SmallLog(std::size_t first, std::size_t count) : lengths(3 * count, 1) {
    Keys items;
    Keys tags;
    for (std::size_t row = first; row < first + count; ++row) {
      const auto draw = [row](int i, std::uint64_t end) {
        return static_cast<Key>(derive(row, i) % end);
      };
      prices.push_back(draw(0, 50) == 7 ? NAN : static_cast<float>(draw(0, 50)) / 8);
      keys.push_back(draw(1, 700));
      items.push_back(draw(2, 12));
      lengths[2 * count + row - first] = static_cast<std::int32_t>(draw(3, 4));
      for (int t = 0; t < draw(3, 4); ++t) tags.push_back(draw(4 + t, 9));
      labels.push_back(draw(8, 100) < 5 + 30 * (items.back() % 3) + draw(0, 50) / 2 ? 1 : 0);
      weights.push_back(static_cast<float>(draw(9, 4)));
    }
    keys.insert(keys.end(), items.begin(), items.end());
    keys.insert(keys.end(), tags.begin(), tags.end());
  }

  Examples view() const {
    return {{prices.data(), prices.size(), 1}, keys, lengths, labels, weights};
  }

  Floats prices;
  Keys keys;
  std::vector<std::int32_t> lengths;
  Floats labels;
  Floats weights;
};

Examples one_column(const Keys& keys, const Floats& labels, const Floats& weights = {}) {
  return {{nullptr, keys.size(), 0}, keys, {}, labels, weights};
}

CountNetOptions small_options(std::int64_t epochs = 2) {
  CountNetOptions options = {kLogColumns, choose_recipe(kLogColumns, {.rows = 1000})};
  options.recipe.epochs = epochs;
  options.recipe.batch_size = 150;  // Two tiles and a part, and enough for three threads.
  options.recipe.hidden = {21, 6};
  return options;
}

CountNetOptions capped_options(std::int64_t epochs = 2) {
  CountNetOptions options = small_options(epochs);
  options.dtype = RowType::kBFloat16;
  options.recipe.optimizer = VectorOptimizer::kAdam;
  options.schedule = {.warmup_steps = 2, .decay_steps = 1000};
  options.min_count = 2;
  options.max_rows = 40;
  options.eviction = Eviction::kLfu;
  options.ttl_steps = 3;
  return options;
}

Floats scores_of(const CountNet& model, const Examples& examples) {
  Floats scores(examples.numbers.rows);
  model.predict(examples, scores);
  return scores;
}

Table table_named(const CountNet& model, std::string_view module, std::string_view name) {
  for (const CheckpointTable& entry : model.tables()) {
    if (entry.module == module && entry.table.options().name == name) return entry.table;
  }
  throw std::out_of_range("no such table");
}

// Of the state, and of each table with its optimizer state and statistics.
std::uint64_t digest_of(const CountNet& model) {
  std::uint64_t digest = 0;
  const auto add = [&](const auto& values) {
    for (const std::byte byte : std::as_bytes(std::span(values))) {
      digest = digest * 0x100000001b3 + static_cast<std::uint64_t>(byte) + 1;
    }
  };
  for (const auto& [name, tensor] : model.state()) add(tensor.bytes);
  for (const CheckpointTable& entry : model.tables()) {
    std::apply([&](const auto&... part) { (add(part), ...); },
               contents_of(*entry.optimizer, entry.table));
  }
  return digest;
}

CountNet fitted(const CountNetOptions& options, const Examples& examples) {
  CountNet model(options);
  model.hold(examples);
  while (!model.finished()) model.train_held();
  return model;
}

CountNet streamed(const CountNetOptions& options, const Examples& examples) {
  CountNet model(options);
  model.prepare(SmallLog(0, 300).view());
  model.train(examples);
  return model;
}

CountNet saved_and_loaded(const CountNet& model) {
  const std::filesystem::path path = testing::TempDir() + "countnet" + std::to_string(getpid());
  save(path, model.tables(), {.tensors = model.state()});
  CountNet copy(model.options());
  copy.set_state(load(path, copy.tables(), {.with_tensors = true}).tensors);
  std::filesystem::remove_all(path);
  return copy;
}

// The count and the sum of the labels.
std::pair<double, double> counts_of(const Table& table, Key key) {
  const Floats row = rows_of(table, {key});
  return {double{row[0]} + row[1], double{row[2]} + row[3]};
}

// The suite runs on every instruction set, so one constant holds them to the same bits.
TEST(CountNet, HasTheSameBitsOnAllThreadsAndInstructionSets) {
  const SmallLog log(0, 700);
  for (const int threads : {1, 3}) {
    const ThreadCount count(threads);
    CountNetOptions options = small_options();
    std::uint64_t digest = 0;
    for (const Objective objective : {Objective::kBinary, Objective::kRegression}) {
      options.objective = objective;
      for (const float score : scores_of(fitted(options, log.view()), SmallLog(900, 200).view())) {
        digest = derive(digest, std::bit_cast<std::uint32_t>(score));
      }
    }
    EXPECT_EQ(digest, 12709749626439588010U) << threads;
  }
}

TEST(CountNet, WholeBatchesMayComeInAnyCallsAndAcrossASave) {
  for (const CountNetOptions& options : {small_options(), capped_options()}) {
    CountNet model = streamed(options, SmallLog(0, 150).view());
    scores_of(model, SmallLog(5000, 70).view());
    model.train(SmallLog(150, 450).view());
    if (options.max_rows) model = saved_and_loaded(model);
    const ThreadCount count(3);
    model.train(SmallLog(600, 200).view());
    EXPECT_EQ(digest_of(model), digest_of(streamed(options, SmallLog(0, 800).view())));
  }
}

TEST(CountNet, EpochsGoOnFromASaveToTheSameBits) {
  const SmallLog log(0, 400);
  CountNetOptions options = capped_options(/*epochs=*/0);
  options.recipe.batch_size = 16;
  options.recipe.pairs = false;
  CountNet model(options);
  model.hold(log.view());
  for (int calls = 1; !model.finished(); ++calls) {
    model.train_held(7);
    if (calls != 6) continue;
    model = saved_and_loaded(model);
    EXPECT_THROW(model.train_held(), std::logic_error);
    EXPECT_THROW(model.hold(SmallLog(1, 400).view()), std::invalid_argument);
    model.hold(log.view());
  }
  EXPECT_GT(model.epochs(), 2U);
  EXPECT_EQ(digest_of(model), digest_of(fitted(options, log.view())));
}

TEST(CountNet, MoreEpochsFollowAFixedNumber) {
  const SmallLog log(0, 400);
  const CountNet first = fitted(small_options(1), log.view());
  CountNet model(small_options(3));
  for (std::size_t t = 0; t < model.tables().size(); ++t) {
    const CheckpointTable from = first.tables()[t];
    const CheckpointTable to = model.tables()[t];
    restore(to.table, *to.optimizer, take_snapshot(from.table, *from.optimizer));
  }
  model.set_state(first.state());
  model.hold(log.view());
  while (!model.finished()) model.train_held();
  EXPECT_EQ(digest_of(model), digest_of(fitted(small_options(3), log.view())));
}

TEST(CountNet, AScoreDependsOnNoOtherRow) {
  const CountNet model = fitted(small_options(), SmallLog(0, 400).view());
  const Floats scores = scores_of(model, SmallLog(1000, 600).view());
  for (std::size_t row = 0; row < scores.size(); row += 13) {
    EXPECT_EQ(scores_of(model, SmallLog(1000 + row, 1).view())[0], scores[row]);
  }
}

// The loss is linear in a label only if the score did not depend on it.
TEST(CountNet, ABatchIsScoredBeforeItIsCounted) {
  const auto loss_with = [](float label) {
    CountNet model = streamed(small_options(), SmallLog(0, 600).view());
    SmallLog batch(600, 150);
    std::ranges::fill(batch.labels, label);
    return model.train(batch.view()).sum;
  };
  EXPECT_NEAR(loss_with(0.5F), (loss_with(0) + loss_with(1)) / 2, 1e-3);
}

TEST(CountNet, LearnsNothingFromShuffledLabelsInAnyEpoch) {
  constexpr std::size_t kRows = 3000;
  const auto random_log = [](std::uint64_t seed) {
    std::pair<Keys, Floats> log;
    for (std::size_t i = 0; i < 2 * kRows; ++i) log.first.push_back(derive(seed, i) % (2 * kRows));
    for (std::size_t i = 0; i < kRows; ++i) log.second.push_back(derive(~seed, i) % 4 == 0 ? 1 : 0);
    return log;
  };
  const auto [keys, labels] = random_log(1);
  const auto [test_keys, test_labels] = random_log(2);
  const ColumnNames columns = {.numbers = {}, .ids = {"a", "b"}};
  const double entropy = -0.25 * std::log(0.25) - 0.75 * std::log(0.75);
  CountNetOptions options = {columns, choose_recipe(columns, {.rows = kRows}, {.epochs = 4})};
  for (const std::optional<std::int64_t> cap : {std::optional<std::int64_t>(), {500}}) {
    options.max_rows = cap;
    CountNet model(options);
    model.hold({{nullptr, kRows, 0}, keys, {}, labels});
    while (!model.finished()) EXPECT_NEAR(model.train_held().sum / kRows, entropy, 0.02);
    for (const float score : scores_of(model, {{nullptr, kRows, 0}, test_keys})) {
      ASSERT_NEAR(score, 0.25, 0.1);
    }
  }
}

TEST(CountNet, CountsAreThoseOfTheRowsAndCanBeTakenOut) {
  const SmallLog log(0, 600);
  const SmallLog later(600, 500);
  std::map<Key, std::pair<double, double>> expected;
  for (std::size_t row = 0; row < 600; ++row) {
    expected[log.keys[row]].first += 1;
    expected[log.keys[row]].second += log.labels[row];
  }
  const auto unweighted = [](Examples examples) {
    examples.weights = {};
    return examples;
  };
  CountNet model = fitted(small_options(/*epochs=*/3), unweighted(log.view()));
  const Table users = table_named(model, "counts", "user");
  for (const Key key : users.keys()) ASSERT_EQ(counts_of(users, key), expected[key]);
  model.train(unweighted(later.view()));
  EXPECT_NE(counts_of(users, later.keys[0]), expected[later.keys[0]]);
  model.forget(unweighted(later.view()));
  for (const Key key : users.keys()) ASSERT_EQ(counts_of(users, key), expected[key]);
  model.forget_all();
  EXPECT_EQ(rows_of(users, users.keys()), Floats(users.size() * users.dim()));
  Floats scores(600);
  EXPECT_EQ(model.predict(log.view(), scores)[0], 600U);
}

TEST(CountNet, FrequentAndMissingNumbersGetBucketsOfTheirOwn) {
  Floats numbers;
  for (int i = 0; i < 100; ++i) {
    numbers.insert(numbers.end(), {static_cast<float>(i - 50) + 0.5F, 0, 0, NAN});
  }
  const Floats labels(numbers.size());
  const Examples examples = {.numbers = {numbers.data(), numbers.size(), 1}, .labels = labels};
  CountNetOptions options = {{.numbers = {"x"}, .ids = {}}, {}};
  options.recipe.buckets = 5;
  CountNet model(options);
  model.prepare(examples);
  model.train(examples);
  const Table table = table_named(model, "buckets", "x");
  ASSERT_EQ(table.keys(), (Keys{-1, 0, 1, 2, 3, 4}));
  EXPECT_EQ(counts_of(table, -1).first, 100);
  EXPECT_EQ(counts_of(table, 2).first, 200);
  for (const Key key : {0, 1, 3, 4}) EXPECT_NEAR(counts_of(table, key).first, 25, 4);
}

TEST(CountNet, CountsStayExactPastTheLastWholeFloat) {
  const ColumnNames columns = {.numbers = {}, .ids = {"id"}};
  CountNet model({columns, choose_recipe(columns, {.rows = 1}, {.batch_size = 1})});
  model.prepare(one_column({7}, {1}));
  Table table = table_named(model, "counts", "id");
  for (const float start : {0x1p24F, 0x1p40F}) {
    set_rows(table, {7}, {start, 0, start / 2, 0, 0, 0});
    model.train(one_column(Keys(5, 7), {1, 0, 1, 1, 0}));
    EXPECT_EQ(counts_of(table, 7), std::pair(double{start} + 5, double{start} / 2 + 3));
  }
}

TEST(CountNet, CapsKeepTheSameKeysInCountsAndVectors) {
  const CountNet model = streamed(capped_options(), SmallLog(0, 1500).view());
  for (const CheckpointTable& entry : model.tables()) {
    if (entry.module != "buckets") {
      EXPECT_LE(entry.table.size(), 40U);
    }
  }
  const Table users = table_named(model, "counts", "user");
  EXPECT_GT(users.stats().evictions, 0U);
  EXPECT_EQ(users.keys(), table_named(model, "vectors", "user").keys());
}

TEST(CountNet, ForgettingLeavesNoTraceOfRowsThatWereNotAllCounted) {
  const SmallLog log(0, 1500);
  CountNet model = streamed(capped_options(), log.view());
  model.forget(log.view());
  for (const CheckpointTable& entry : model.tables()) {
    if (entry.module == "vectors") continue;
    for (const Key key : entry.table.keys()) {
      ASSERT_NEAR(counts_of(entry.table, key).first, 0, 1e-3);
      ASSERT_NEAR(counts_of(entry.table, key).second, 0, 1e-3);
    }
  }
}

TEST(CountNet, AWarmStartFindsColumnsByName) {
  const SmallLog log(0, 500);
  CountNetOptions options = small_options();
  options.recipe.pairs = false;
  const CountNet earlier = fitted(options, log.view());

  // The first two id columns change places, and there is a new number before the old one.
  options.columns = {.numbers = {"new", "price"}, .ids = {"item", "user", "tags"}};
  SmallLog wider = log;
  std::swap_ranges(wider.keys.begin(), wider.keys.begin() + 500, wider.keys.begin() + 500);
  Floats numbers;
  for (const float price : log.prices) numbers.insert(numbers.end(), {-price, price});
  Examples examples = wider.view();
  examples.numbers = {numbers.data(), 500, 2};
  CountNet model(options);
  model.prepare(examples);
  model.warm_start(kLogColumns, earlier.state());
  for (const CheckpointTable& entry : earlier.tables()) {
    restore(table_named(model, entry.module, entry.table.options().name),
            take_snapshot(entry.table));
  }
  const Floats expected = scores_of(earlier, log.view());
  const Floats scores = scores_of(model, examples);
  for (std::size_t row = 0; row < scores.size(); ++row)
    ASSERT_NEAR(scores[row], expected[row], 1e-5);
  EXPECT_THROW(model.hold(examples), std::logic_error);
}

TEST(CountNet, ARestartKeepsTheScoresAndRefusesOtherSizes) {
  const SmallLog log(0, 500);
  const CountNetOptions options = small_options();
  CountNet model = fitted(options, log.view());
  const Floats before = scores_of(model, log.view());
  Recipe recipe = options.recipe;
  recipe.batch_size = 250;
  model.restart(recipe, {});
  EXPECT_EQ(scores_of(model, log.view()), before);
  model.train(log.view());
  EXPECT_EQ(model.steps(), 2U);
  recipe.dim += 1;
  EXPECT_THROW(model.restart(recipe, {}), std::invalid_argument);
  EXPECT_EQ(model.steps(), 2U);
}

TEST(CountNet, TakesRowsThatSayNothing) {
  const ColumnNames columns = {.numbers = {"missing"}, .ids = {"empty", "constant"}};
  for (const std::size_t rows : {1, 30}) {
    const Floats numbers(rows, NAN);
    const Keys keys(rows, 5);
    std::vector<std::int32_t> lengths(rows, 0);
    lengths.resize(2 * rows, 1);
    const Floats labels(rows, 42);
    const Examples examples = {{numbers.data(), rows, 1}, keys, lengths, labels};
    const CountNet model =
        fitted({columns, choose_recipe(columns, {.rows = rows}), Objective::kRegression}, examples);
    EXPECT_EQ(scores_of(model, examples), labels);
    EXPECT_EQ(scores_of(model, {{nullptr, 0, 1}}), Floats());
  }
}

TEST(CountNet, ARefusedCallChangesNothing) {
  EXPECT_THROW(CountNet(small_options()).train(SmallLog(0, 1).view()), std::logic_error);
  CountNet model = streamed(small_options(), SmallLog(0, 300).view());
  const std::uint64_t before = digest_of(model);
  const auto refusal = [&](void (*spoil)(SmallLog&)) {
    SmallLog log(300, 400);
    spoil(log);
    return message_of([&] { model.train(log.view()); });
  };
  EXPECT_EQ(refusal([](SmallLog& log) { log.prices[399] = INFINITY; }),
            "[train] 'price' = inf in row 399 must be finite");
  EXPECT_EQ(refusal([](SmallLog& log) { log.labels[398] = NAN; }),
            "[train] the label nan of row 398 must lie in [0, 1]");
  EXPECT_EQ(refusal([](SmallLog& log) { log.weights[397] = -1; }),
            "[train] the weight -1 of row 397 must lie in [0, 1e15]");
  EXPECT_EQ(refusal([](SmallLog& log) { log.labels.pop_back(); }),
            "[train] there are 399 labels for 400 rows");
  EXPECT_EQ(refusal([](SmallLog& log) { log.lengths[5] = -1; }),
            "[train] lengths[5] = -1 is negative");
  EXPECT_TRUE(refusal([](SmallLog& log) { log.keys.pop_back(); }).find("keys for cells") !=
              std::string::npos);
  EXPECT_THROW(model.prepare(SmallLog(0, 9).view()), std::logic_error);
  Tensors state = model.state();
  state["progress"] = state["labels"];
  EXPECT_THROW(model.set_state(state), std::invalid_argument);
  EXPECT_EQ(digest_of(model), before);
}

TEST(CountNet, StopsBeforeItStoresAValueThatIsNotFinite) {
  CountNetOptions options = small_options();
  options.objective = Objective::kRegression;
  options.recipe.optimizer = VectorOptimizer::kSgd;
  options.recipe.dense_optimizer = DenseOptimizer::kSgd;
  options.recipe.lr = options.recipe.dense_lr = 1000;
  CountNet model = streamed(options, SmallLog(0, 0).view());
  const Tensors start = model.state();
  EXPECT_THROW(model.train(SmallLog(0, 6000).view()), std::overflow_error);
  for (const CheckpointTable& entry : model.tables()) {
    for (const float value : rows_of(entry.table, entry.table.keys())) {
      ASSERT_TRUE(std::isfinite(value));
    }
  }
  EXPECT_THROW(model.state(), std::logic_error);
  model.set_state(start);
  EXPECT_EQ(model.steps(), 0U);
}

}  // namespace
}  // namespace keyrow::test
