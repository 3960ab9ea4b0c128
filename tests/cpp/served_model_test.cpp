// Raw values through a model so simple that its scores can be worked out by hand.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <limits>
#include <thread>

#include "keyrow/serve/export_writer.h"
#include "keyrow/serve/model.h"
#include "keyrow/text.h"
#include "support.h"

namespace keyrow::test {
namespace {

using serve::Cell;

constexpr std::string_view kServedMetadata = R"({
  "model": {"version": 1, "kind": "dcn", "objective": "regression", "numbers": 1, "dim": 1,
            "bottom": 0, "top": 0, "cross": 1, "ids": ["ids", "ids"]},
  "inputs": {"conventions": 2, "missing": ["-999"], "missing_is_nan": false, "logarithm": false,
    "columns": [
      {"name": "price", "kind": "number", "decimal": null, "separator": "|", "brackets": true},
      {"name": "User Id", "kind": "id", "decimal": null, "separator": "|", "brackets": true},
      {"name": "tags", "kind": "bag", "decimal": null, "separator": ";", "brackets": true}]}})";

// Its score is `bias`, plus the price, plus the values of all ids.
class ServedModel : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(path_.data()), nullptr);
    write(0);
  }
  void TearDown() override { std::filesystem::remove_all(path_); }

  void write(float bias, std::string_view metadata = kServedMetadata) const {
    const Keys keys = {
        hash_key("ann"), 7, hash_key("18446744073709551615"), hash_key("0.1"), hash_key(""),
        hash_key("True")};
    const Floats values = {100, 200, 400, 800, 1600, 3200};
    const Floats zeros(9, 0);
    const Floats ones(3, 1);
    const std::vector<double> scale = {0, 1};
    const std::array tables = {
        serve::source_of({.name = "ids", .dim = 1}, keys, {values.data(), keys.size(), 1})};
    serve::write_export(path_, tables,
                        {{"cross.0.weight", tensor_of(zeros, {3, 3})},
                         {"cross.0.bias", tensor_of(std::span(zeros).first(3), {3})},
                         {"output.weight", tensor_of(ones, {1, 3})},
                         {"output.bias", tensor_of(std::span(&bias, 1), {1})},
                         {"label_scale", tensor_of(scale, {2})}},
                        metadata);
  }

  std::string path_ = testing::TempDir() + "keyrow-served-XXXXXX";
};

TEST_F(ServedModel, ReadsCellsOfEveryType) {
  const serve::Model model(path_);
  const auto score = [&](Cell price, Cell user, Cell tags) {
    return model.predict({{"tags", tags}, {"label", "x"}, {" USER-id", user}, {"price", price}});
  };
  const std::array<Cell, 4> items = {"ann", 7.0, nullptr, "stranger"};
  EXPECT_EQ(score(9.5, "ann", Cell::list(items)), 409.5);
  EXPECT_EQ(score("$9.50", 7, "ann;7"), 509.5);
  EXPECT_EQ(score(3, std::numeric_limits<std::uint64_t>::max(), "[7, 7]"), 803);
  EXPECT_EQ(score(true, 0.1F, 0.1), 1601);
  EXPECT_EQ(score(nullptr, true, ""), 3200);
  EXPECT_EQ(score(-999, -999.0, "-999"), 1600);
  EXPECT_EQ(score(NAN, std::string("stranger"), nullptr), 0);
  EXPECT_EQ(model.current()->output(), "prediction");
}

TEST_F(ServedModel, NamesTheFieldThatIsWrong) {
  const serve::Model model(path_);
  const auto refusal = [&](std::vector<serve::Field> record) {
    record.insert(record.end(), {{"price", 1}, {"user_id", 7}});
    return message_of<serve::InputError>([&] { model.predict(record); });
  };
  const std::array inner = {Cell::list({})};
  EXPECT_EQ(refusal({}), "field 'tags': is absent; give null for a missing value");
  EXPECT_EQ(refusal({{"Price", 2}}), "field 'price': is given twice");
  EXPECT_EQ(refusal({{"tags", Cell::list(inner)}}), "field 'tags': a list cannot hold lists");
}

TEST_F(ServedModel, ScoresRowsAndColumnsAlikeAndCountsTheirIds) {
  constexpr std::size_t kRows = 1000;
  const auto version = serve::Model(path_).current();
  std::vector<double> prices;
  std::vector<Cell> users;
  std::vector<Cell> matrix;
  Keys tags;
  std::vector<std::int32_t> offsets = {0};
  const std::array<Cell, 2> items = {7, 8};
  Floats expected;
  for (std::size_t i = 0; i < kRows; ++i) {
    prices.push_back(static_cast<double>(i) / 4);
    users.emplace_back(i % 4 == 0 ? "stranger" : "ann");
    for (std::size_t k = 0; k < i % 3; ++k) tags.push_back(items[k].integer());
    offsets.push_back(static_cast<std::int32_t>(tags.size()));
    matrix.insert(matrix.end(), {prices[i], users[i], Cell::list({items.data(), i % 3})});
    expected.push_back(static_cast<float>(prices[i] + (i % 4 ? 100 : 0) + (i % 3 ? 200 : 0)));
  }
  const std::vector<serve::ColumnCells> columns = {
      serve::TypedCells{std::span<const double>(prices)}, users,
      serve::TypedCells{data::IntegerCells(tags, std::nullopt), offsets}};

  const ThreadCount threads(3);
  Floats by_rows(kRows);
  Floats by_columns(kRows);
  std::vector<serve::IdCounts> counts(3);
  version->predict({matrix.data(), kRows, 3}, by_rows, counts);
  version->predict(columns, by_columns, counts);
  EXPECT_EQ(by_rows, expected);
  EXPECT_EQ(by_columns, expected);
  EXPECT_EQ(std::pair(counts[0].ids, counts[0].unknown), std::pair(0UL, 0UL));
  EXPECT_EQ(std::pair(counts[1].ids, counts[1].unknown), std::pair(2000UL, 500UL));
  EXPECT_EQ(std::pair(counts[2].ids, counts[2].unknown), std::pair(1998UL, 666UL));

  ++offsets.back();
  EXPECT_THROW(version->predict(columns, by_columns), std::invalid_argument);
  EXPECT_THROW(version->predict({matrix.data(), kRows, 2}, by_rows), std::invalid_argument);
}

TEST_F(ServedModel, KeepsTheOldModelIfTheNewInputsAreMalformed) {
  serve::Model model(path_);
  for (const auto& [from, to] : std::vector<std::pair<std::string, std::string>>{
           {R"("inputs")", R"("other")"},
           {R"("conventions": 2)", R"("conventions": 3)"},
           {R"("kind": "bag")", R"("kind": "number")"},
           {R"("kind": "bag")", R"("kind": "image")"},
           {R"("kind": "number")", R"("kind": "numbers", "width": 18446744073709551615)"},
           {R"("kind": "number")", R"("kind": "numbers", "width": 0)"},
           {R"("tags")", R"("user_id")"},
           {R"(";")", R"("")"},
           {"null", R"(";")"}}) {
    std::string metadata(kServedMetadata);
    write(1, metadata.replace(metadata.find(from), from.size(), to));
    EXPECT_THROW(model.refresh(), std::invalid_argument) << to;
    EXPECT_EQ(model.predict({{"price", 5}, {"user_id", 7}, {"tags", ""}}), 205);
  }
}

TEST_F(ServedModel, ACallSeesOneExportWhileOthersArrive) {
  serve::Model model(path_);
  std::atomic<int> mixtures = 0;
  {
    const std::vector<Cell> matrix(3 * 40);
    const auto client = [&](const std::stop_token& stop) {
      for (Floats scores(40); !stop.stop_requested(); std::this_thread::yield()) {
        model.current()->predict({matrix.data(), scores.size(), 3}, scores);
        mixtures += std::ranges::count(scores, scores[0]) != std::ssize(scores);
      }
    };
    const std::array clients = {std::jthread(client), std::jthread(client)};
    for (int bias = 1; bias <= 5; ++bias) {
      write(static_cast<float>(bias));
      EXPECT_TRUE(model.refresh());
      EXPECT_EQ(model.predict({{"price", 0}, {"user_id", 7}, {"tags", ""}}), 200 + bias);
    }
  }
  EXPECT_EQ(mixtures, 0);
  EXPECT_FALSE(model.refresh());
}

}  // namespace
}  // namespace keyrow::test
