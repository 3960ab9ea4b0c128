// Random sequences of calls, against a std::map of float64 rows.
#include <map>
#include <memory>

#include "reference.h"
#include "support.h"

namespace keyrow::test {
namespace {

// A row lives in a shared_ptr so that a gradient finds the row that was read, or none.
using RowPointer = std::shared_ptr<ReferenceRow>;

struct ModelTable {
  explicit ModelTable(const TableOptions& options) : table(table_of(options)), untrained(options) {}

  RowPointer fresh_row(Key key) const {
    const Floats first = Rows(untrained, {key}).values;
    return std::make_shared<ReferenceRow>(ReferenceRow{{first.begin(), first.end()}});
  }

  Table table;
  Table untrained;  // Gives first values, which have tests of their own.
  std::map<Key, RowPointer> rows;
  std::map<RowPointer, Doubles> pending;
  bool has_gradient = false;
  int steps = 0;
};

// One id's share in an output.
struct Use {
  ModelTable* table;
  RowPointer row;
  std::size_t at;
  double factor;
};

struct Forward {
  Plan plan;
  std::size_t samples;
  std::size_t width;
  std::vector<Use> uses;
  std::vector<ModelTable*> tables;
};

class Model {
 public:
  Model(std::uint64_t seed, std::int64_t dim, const UpdateRule& rule) : random_(seed), rule_(rule) {
    tables_.emplace_back(TableOptions{.name = "a", .dim = dim, .init = Uniform{-1, 1}});
    tables_.emplace_back(TableOptions{.name = "b", .dim = 5, .init = Normal{}, .padding_idx = 0});
    optimizer_.add_group(std::vector{tables_[0].table, tables_[1].table}, rule);
  }

  void act() {
    const std::size_t choice = below(20);
    if (choice < 7) return look_up();
    if (choice < 13) return run_backward();
    if (choice < 17) return step();
    if (choice < 18) return erase();
    if (choice < 19) return set();
    optimizer_.zero_grad();
    for (ModelTable& table : tables_) forget_gradients(table);
  }

  void check() const {
    for (const ModelTable& table : tables_) {
      Keys keys;
      Doubles expected;
      for (const auto& [key, row] : table.rows) {
        keys.push_back(key);
        expected.insert(expected.end(), row->weight.begin(), row->weight.end());
      }
      ASSERT_EQ(table.table.keys(), keys);
      expect_close(rows_of(table.table, keys), expected);
    }
  }

 private:
  // Some hundred float32 operations on values near 1 lie behind each number.
  static void expect_close(const Floats& actual, const Doubles& expected) {
    for (std::size_t i = 0; i < actual.size(); ++i) {
      ASSERT_NEAR(actual[i], expected[i], 5e-5 * (1 + std::abs(expected[i]))) << "at " << i;
    }
  }

  static void forget_gradients(ModelTable& table) {
    table.pending.clear();
    table.has_gradient = false;
  }

  std::size_t below(std::size_t bound) { return random_() % bound; }

  Keys some_keys(std::size_t count) {
    Keys keys(count);
    for (Key& key : keys) key = static_cast<Key>(below(1 + below(60)) * 0x9e3779b97f4a7c15);
    return keys;
  }

  void look_up() {
    const std::size_t samples = below(7);
    const bool one_hot = below(3) == 0;
    std::vector<std::int64_t> offsets = {0};
    for (std::size_t b = 0; b < 2 * samples; ++b)
      offsets.push_back(offsets[b] + (one_hot ? 1 : below(5)));
    const Keys keys = some_keys(offsets.back());
    const Floats weights = random_floats(random_, keys.size());
    JaggedBatch batch = {.keys = keys, .bags = offsets, .inputs = 2, .samples = samples};
    if (below(3) == 0) batch.weights = weights;
    const LookupMode mode = below(2) == 0 ? LookupMode::kInsert : static_cast<LookupMode>(below(3));

    std::vector<Feature> features;
    std::vector<ModelTable*> tables;
    std::size_t width = 0;
    for (std::size_t f = 0, count = 1 + below(3); f < count; ++f) {
      tables.push_back(&tables_[below(2)]);
      features.push_back({tables[f]->table, below(2), static_cast<Pooling>(below(2))});
      width += tables[f]->table.dim();
    }
    Floats output(samples * width, NAN);
    Forward forward = {
        lookup(features, batch, {output.data(), samples, width}, mode), samples, width, {}, tables};
    for (std::size_t f = 0, column = 0; f < features.size(); column += features[f++].table.dim()) {
      for (std::size_t s = 0; s < samples; ++s) {
        add_bag(forward, *tables[f], features[f], batch, s, s * width + column, mode);
      }
    }
    Doubles expected(output.size());
    for (const auto& [table, row, at, factor] : forward.uses) {
      for (std::size_t c = 0; c < row->weight.size(); ++c)
        expected[at + c] += factor * row->weight[c];
    }
    expect_close(output, expected);
    forwards_.push_back(std::move(forward));
  }

  static void add_bag(Forward& forward, ModelTable& table, const Feature& feature,
                      const JaggedBatch& batch, std::size_t sample, std::size_t at,
                      LookupMode mode) {
    const std::size_t bag = feature.input * batch.samples + sample;
    std::vector<std::int64_t> counted;
    for (std::int64_t i = batch.bags[bag]; i < batch.bags[bag + 1]; ++i) {
      if (batch.keys[i] != table.table.options().padding_idx) counted.push_back(i);
    }
    for (const std::int64_t i : counted) {
      const Key key = batch.keys[i];
      const bool known = table.rows.contains(key);
      if (!known && mode == LookupMode::kFind) continue;
      const RowPointer row = known ? table.rows[key] : table.fresh_row(key);
      if (mode == LookupMode::kInsert) table.rows[key] = row;
      const double divisor = feature.pooling == Pooling::kMean ? counted.size() : 1;
      forward.uses.push_back(
          {&table, row, at, (batch.weights ? (*batch.weights)[i] : 1) / divisor});
    }
  }

  // Often of an older lookup, and sometimes of the same one again.
  void run_backward() {
    if (forwards_.empty()) return;
    const Forward& forward =
        forwards_[forwards_.size() - 1 - below(std::min<std::size_t>(forwards_.size(), 4))];
    const Floats gradient = random_floats(random_, forward.samples * forward.width);
    backward(forward.plan, {{gradient.data(), forward.samples, forward.width}});
    for (ModelTable* table : forward.tables) table->has_gradient = true;
    for (const auto& [table, row, at, factor] : forward.uses) {
      Doubles& sum = table->pending[row];
      sum.resize(row->weight.size());
      for (std::size_t c = 0; c < sum.size(); ++c) sum[c] += factor * gradient[at + c];
    }
  }

  void step() {
    optimizer_.step();
    for (ModelTable& table : tables_) {
      table.steps += table.has_gradient ? 1 : 0;
      for (const auto& entry : table.pending) {
        std::visit([&](const auto& rule) { update(rule, table.steps, *entry.first, entry.second); },
                   rule_);
      }
      forget_gradients(table);
    }
  }

  void erase() {
    ModelTable& table = tables_[below(2)];
    const Keys keys = some_keys(below(12));
    std::size_t erased = 0;
    for (const Key key : keys) erased += table.rows.erase(key);
    EXPECT_EQ(table.table.erase(keys), erased);
  }

  void set() {
    ModelTable& table = tables_[0];
    const std::size_t dim = table.table.dim();
    const Keys keys = some_keys(below(8));
    const Floats values = random_floats(random_, keys.size() * dim);
    set_rows(table.table, keys, values);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      RowPointer& row = table.rows.try_emplace(keys[i], table.fresh_row(keys[i])).first->second;
      row->weight.assign(values.begin() + i * dim, values.begin() + (i + 1) * dim);
    }
  }

  Random random_;
  UpdateRule rule_;
  std::vector<ModelTable> tables_;
  Optimizer optimizer_;
  std::vector<Forward> forwards_;
};

TEST(Model, RandomCallsMatchFloat64) {
  // Each eps is large enough that a gradient which cancels to nearly 0 is not blown up.
  const std::vector<UpdateRule> rules = {
      Sgd{.lr = 0.1},
      Sgd{.lr = 0.1, .weight_decay = 0.1, .maximize = true},
      Adagrad{.lr = 0.1, .lr_decay = 0.1, .weight_decay = 0.1, .initial_accumulator_value = 0.5},
      RowwiseAdagrad{.lr = 0.1, .eps = 0.01},
      RowwiseAdagrad{0.1, 0.05, 0.1, 0.25, 1e-10, true},
      Adam{.lr = 0.05, .eps = 0.01, .weight_decay = 0.1},
      AdamW{.lr = 0.05, .eps = 0.01},
      AdamW{.lr = 0.05, .beta2 = 0.5, .eps = 0.01, .amsgrad = true, .maximize = true},
      Ftrl{.l1 = 0.3, .l2 = 0.2}};
  std::uint64_t seed = 0;
  for (const UpdateRule& rule : rules) {
    for (const std::int64_t dim : {1, 2, 3, 7, 8, 16, 17, 31, 48, 64, 100, 128, 259}) {
      Model model(++seed, dim, rule);
      for (int call = 0; call < 150; ++call) {
        model.act();
        model.check();
        ASSERT_FALSE(HasFailure()) << "seed " << seed << ", dim " << dim << ", call " << call;
      }
    }
  }
}

}  // namespace
}  // namespace keyrow::test
