// The scorers on made-up models. Python's tests compare them with the models that they come from.
#include "keyrow/serve/scorer.h"

#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>
#include <sstream>
#include <thread>

#include "keyrow/serve/export_writer.h"
#include "learn/kernels.h"
#include "support.h"

namespace keyrow::test {
namespace {

using serve::Scorer;

constexpr std::size_t kScoredDim = 5;
constexpr std::size_t kScoredNumbers = 2;
constexpr std::size_t kScoredColumns = 3;
constexpr Key kScoredKeys = 40;  // Each table has the keys below this.
constexpr std::array<std::string_view, 4> kScoredKinds = {"countnet", "dlrm", "dcn", "deepfm"};

// Two tables of each width that the models have. The first pools by the sum, the second by the
// mean.
std::shared_ptr<const serve::Export> scored_tables() {
  static const auto tables = [] {
    Random random(1);
    Keys keys(kScoredKeys);
    std::iota(keys.begin(), keys.end(), 0);
    Floats values = random_floats(random, keys.size() * 16);
    for (std::size_t k = 0; k < keys.size(); ++k) values[16 * k] = 1 + values[16 * k] / 2;
    std::vector<serve::TableSource> sources;
    for (const std::size_t dim : {std::size_t{3}, kScoredDim, kScoredDim + 1, kScoredDim + 3}) {
      for (const Pooling pooling : {Pooling::kSum, Pooling::kMean}) {
        const std::string name =
            std::string(pooling == Pooling::kSum ? "sum" : "mean") + std::to_string(dim);
        sources.push_back(serve::source_of({.name = name, .dim = dim, .pooling = pooling}, keys,
                                           {values.data(), keys.size(), dim, 16}));
      }
    }
    std::string path = testing::TempDir() + "keyrow-scorer-XXXXXX";
    EXPECT_NE(mkdtemp(path.data()), nullptr);
    serve::write_export(path, sources);
    auto opened = serve::Export::open(path);
    std::filesystem::remove_all(path);
    return opened;
  }();
  return tables;
}

// An export whose metadata and tensors can be changed without any file.
class MadeUpModel : public serve::Export {
 public:
  explicit MadeUpModel(std::string_view kind) {
    const bool counts = kind == "countnet";
    const std::string width = std::to_string(kScoredDim + (counts ? 3 : kind == "deepfm" ? 1 : 0));
    std::ostringstream json;
    json << R"({"model": {"version": 1, "kind": ")" << kind
         << R"(", "objective": "binary", "numbers": 2, "dim": 5, "bottom": 2, "top": 2,)"
         << R"( "cross": 2, "pairs": [{"table": "sum3", "first": 2, "second": 0}], "ids": ["mean)"
         << width << R"(", "sum)" << width << R"(", "mean)" << width << R"("]}})";
    text = json.str();
    const std::size_t vectors = (kScoredColumns + 1) * kScoredDim;
    add_layer("bottom.0", kScoredNumbers, 7);
    add_layer("bottom.1", 7, kScoredDim);
    add_layer("cross.0", vectors, vectors);
    add_layer("cross.1.down", vectors, 3);
    add_layer("cross.1", 3, vectors);
    add_layer("top.0", counts ? 6 * 4 + 2 + 15 : kind == "dlrm" ? kScoredDim + 6 : vectors, 150);
    add_layer("top.1", 150, 21);
    add_layer("output", 21, 1);
    add("scales", {2, 5}, Floats{0, 1, -0.5F, 0, 0.5F, 0.1F, 2, -0.25F, 0.25F, 1e38F});
    add("buckets", {2, 5, 3}, Floats(30, 0.5F));
    add("labels", {4}, std::vector<double>{0, 100, 30, 30});
    add("label_scale", {2}, std::vector<double>{3, 2});
  }

  template <class T>
  void add(const std::string& name, std::vector<std::uint64_t> shape, std::vector<T> values) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    arrays[name] = tensor_of(*owner, std::move(shape));
    arrays[name].owner = owner;
  }

  const std::string& id() const override { return scored_tables()->id(); }
  const std::string& metadata() const override { return text; }
  std::uint64_t bytes() const override { return scored_tables()->bytes(); }
  std::span<const serve::ExportedTable> tables() const override {
    return scored_tables()->tables();
  }
  const serve::ExportedTable* find(std::string_view name) const override {
    return scored_tables()->find(name);
  }
  Tensors tensors() const override { return arrays; }
  void verify() const override { scored_tables()->verify(); }

  Scorer scorer() const { return Scorer(std::make_shared<MadeUpModel>(*this)); }

  std::string text;
  Tensors arrays;

 private:
  void add_layer(const std::string& name, std::size_t inputs, std::size_t outputs) {
    Random random(arrays.size());
    Floats weights = random_floats(random, inputs * outputs);
    for (float& weight : weights) weight /= static_cast<float>(inputs);
    add(name + ".weight", {outputs, inputs}, weights);
    add(name + ".bias", {outputs}, random_floats(random, outputs));
  }
};

// Its first column has one id in each cell, its second at most one, and its third bags, of which
// some are longer than a piece.
struct ScoredRows {
  ScoredRows(Random& random, std::size_t rows, std::size_t numbers = kScoredNumbers,
             std::size_t columns = kScoredColumns)
      : size(rows), width(numbers), values(random_floats(random, rows * numbers)) {
    for (float& value : values) value = value > 0.9F ? NAN : value;
    for (std::size_t cell = 0; cell < columns * rows; ++cell) {
      const std::size_t bag = random() % 40 == 0 ? random() % 1500 : random() % 4;
      Keys& ids = cells.emplace_back(cell < rows ? 1 : cell < 2 * rows ? random() % 2 : bag);
      for (Key& key : ids) key = static_cast<Key>(random() % (kScoredKeys + 10));
    }
  }

  Floats scores(const Scorer& scorer, std::size_t first, std::size_t count,
                std::span<std::uint64_t> unknown = {}) const {
    Keys keys;
    std::vector<std::int32_t> lengths;
    for (std::size_t column = 0; column < cells.size() / size; ++column) {
      for (const Keys& ids : std::span(cells).subspan(column * size + first, count)) {
        keys.insert(keys.end(), ids.begin(), ids.end());
        lengths.push_back(static_cast<std::int32_t>(ids.size()));
      }
    }
    Floats result(count);
    scorer.score({{values.data() + first * width, count, width}, keys, lengths}, result, unknown,
                 ScoreScale::kLogit);
    return result;
  }

  std::size_t size;
  std::size_t width;
  Floats values;
  std::vector<Keys> cells;
};

TEST(Scorer, ALayerSumsInTheOrderOfItsInputs) {
  constexpr std::size_t kPanel = learn::kMaxLanes;
  Random random(2);
  for (int trial = 0; trial < 60; ++trial) {
    const std::size_t inputs = 1 + random() % 20;
    const std::size_t outputs = 1 + random() % 270;
    const std::size_t rows = 1 + random() % 10;
    const std::size_t stride = (outputs + kPanel - 1) / kPanel * kPanel;
    const Floats panels = random_floats(random, stride * (inputs + 1));
    const Floats from = random_floats(random, rows * inputs);
    Floats to(rows * stride);
    const bool relu = trial % 2 == 0;
    learn::kernels().apply_panels(
        {panels.data(), inputs, outputs, relu, rows, from.data(), inputs, to.data(), stride});
    for (std::size_t i = 0; i < rows * outputs; ++i) {
      const std::size_t row = i / outputs;
      const std::size_t output = i % outputs;
      const float* weights = &panels[output / kPanel * (inputs + 1) * kPanel + output % kPanel];
      float sum = 0;
      for (std::size_t k = 0; k < inputs; ++k) sum += from[row * inputs + k] * weights[k * kPanel];
      sum += weights[inputs * kPanel];
      ASSERT_EQ(to[row * stride + output], relu ? std::max(sum, 0.0F) : sum) << trial;
    }
  }
}

TEST(Scorer, ARowHasTheSameScoreAloneAndInAnyBatchOnAnyThread) {
  Random random(3);
  const ScoredRows rows(random, 600);
  std::vector<std::uint64_t> expected(kScoredColumns, 7);
  for (std::size_t cell = 0; cell < rows.cells.size(); ++cell) {
    for (const Key key : rows.cells[cell]) expected[cell / rows.size] += key >= kScoredKeys ? 1 : 0;
  }
  for (const std::string_view kind : kScoredKinds) {
    const Scorer scorer = MadeUpModel(kind).scorer();
    const ThreadCount threads(3);
    std::vector<std::uint64_t> unknown(kScoredColumns, 7);
    const Floats all = rows.scores(scorer, 0, rows.size, unknown);
    EXPECT_EQ(unknown, expected) << kind;
    EXPECT_GT(std::set(all.begin(), all.end()).size(), 550) << kind;
    std::vector<std::jthread> callers;
    for (const std::size_t count : {1, 6, 75}) {
      callers.emplace_back([&, count] {
        Floats joined;
        for (std::size_t first = 0; first < rows.size; first += count) {
          std::ranges::copy(rows.scores(scorer, first, count), std::back_inserter(joined));
        }
        EXPECT_EQ(joined, all) << kind << " in batches of " << count;
      });
    }
  }
}

TEST(Scorer, RefusesExamplesThatDoNotSuitIt) {
  const Scorer scorer = MadeUpModel("dlrm").scorer();
  const auto refusal = [&](const Floats& numbers, const Keys& keys,
                           const std::vector<std::int32_t>& lengths, std::size_t places = 1,
                           std::size_t counts = 0) {
    Floats scores(places);
    std::vector<std::uint64_t> unknown(counts);
    return message_of([&] {
      scorer.score({{numbers.data(), 1, numbers.size()}, keys, lengths}, scores, unknown);
    });
  };
  EXPECT_EQ(refusal({1, NAN}, {1, 2, 3}, {}), "nothing was thrown");
  EXPECT_EQ(refusal({1}, {1, 2, 3}, {}),
            "[score] there are 1 columns of numbers, and the model has 2");
  EXPECT_EQ(refusal({1, INFINITY}, {1, 2, 3}, {}), "[score] row 0 has an infinite number");
  EXPECT_EQ(refusal({1, 2}, {1, 2}, {}), "[score] there are 2 keys for cells that hold 3");
  EXPECT_EQ(refusal({1, 2}, {1, 2}, {1, 1}), "[score] there are 2 lengths for 3 cells");
  EXPECT_EQ(refusal({1, 2}, {1, 2}, {3, -1, 0}), "[score] a length is negative");
  EXPECT_EQ(refusal({1, 2}, {1, 2, 3}, {}, 2), "[score] the result has 2 places for 1 rows");
  EXPECT_EQ(refusal({1, 2}, {1, 2, 3}, {}, 1, 2), "[score] there are 2 counts for 3 id columns");
  scorer.score({{nullptr, 0, kScoredNumbers}}, {});

  MadeUpModel huge("dlrm");
  huge.add("output.weight", {1, 21}, Floats(21, 3e38F));
  Random random(4);
  EXPECT_THROW(ScoredRows(random, 1).scores(huge.scorer(), 0, 1), std::overflow_error);
}

TEST(Scorer, AHostileModelIsRefusedOrScores) {
  const std::vector<std::string> words = {"0",           "1",
                                          "2",           "3",
                                          "4",           "6",
                                          "-1",          "1.5",
                                          "1048576",     "1e30",
                                          "null",        "18446744073709551615",
                                          "[]",          "{}",
                                          R"("sum3")",   R"("sum6")",
                                          R"("mean8")",  R"("countnet")",
                                          R"("dlrm")",   R"("dcn")",
                                          R"("deepfm")", R"("regression")"};
  Random random(5);
  std::map<bool, int> accepted;
  for (const std::string_view kind : kScoredKinds) {
    const MadeUpModel valid(kind);
    std::vector<std::size_t> starts;  // Of the description's values.
    for (std::size_t i = 12; i < valid.text.size(); ++i) {
      if (std::string_view(" [").find(valid.text[i - 1]) != std::string_view::npos)
        starts.push_back(i);
    }
    for (int trial = 0; trial < 500; ++trial) {
      MadeUpModel model = valid;
      if (trial % 2 == 0) {
        const std::size_t start = starts[random() % starts.size()];
        const bool is_list = model.text[start] == '[';
        const std::size_t end = model.text.find_first_of(is_list ? "]" : ",:]}", start);
        model.text.replace(start, end - start + (is_list ? 1 : 0), words[random() % words.size()]);
      } else {
        const auto& [name, old] = *std::next(valid.arrays.begin(), random() % valid.arrays.size());
        std::vector<std::uint64_t> shape = old.shape;
        if (random() % 2 == 0) shape[random() % shape.size()] = random() % 10;
        if (random() % 6 == 0) shape.resize(random() % 4, 2);
        const std::array<float, 6> odd = {0, -1, 3e38F, -3e38F, NAN, INFINITY};
        const auto size = std::accumulate(shape.begin(), shape.end(), 1UL, std::multiplies());
        model.add(name, shape, Floats(size, odd[random() % odd.size()]));
        if (random() % 8 == 0) model.arrays.erase(name);
      }
      std::optional<Scorer> scorer;
      const std::string refusal = message_of([&] { scorer = model.scorer(); });
      ++accepted[scorer.has_value()];
      if (!scorer) {
        ASSERT_TRUE(refusal.starts_with("[Scorer] the export's model ")) << refusal;
        continue;
      }
      const ScoredRows rows(random, 5, scorer->numbers(), scorer->id_columns());
      message_of<std::overflow_error>([&] {
        for (const float score : rows.scores(*scorer, 0, 5)) EXPECT_TRUE(std::isfinite(score));
      });
    }
  }
  EXPECT_GT(accepted[true], 200);
  EXPECT_GT(accepted[false], 200);
}

}  // namespace
}  // namespace keyrow::test
