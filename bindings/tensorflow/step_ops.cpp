// The optimizer's step, and the norms of gradients. A gradient is a list of keys and a row for
// each.
#include <algorithm>
#include <utility>

#include "keyrow/frontend/row_gradients.h"
#include "keyrow/frontend/shared_threads.h"
#include "keyrow/gradients.h"
#include "ops.h"
#include "shared_tables.h"
#include "split_part.h"

namespace keyrow::tensorflow {
namespace {

SkipListener& skip_listener() {
  static auto* const kListener = new SkipListener;  // It must not be destroyed after Python.
  return *kListener;
}

// `v` has the rule's members, in the order of keyrow/rules.h.
UpdateRule rule_of(const std::string& name, std::span<const double> v) {
  if (name == "sgd" && v.size() == 3) return Sgd{v[0], v[1], v[2] != 0};
  if (name == "adagrad" && v.size() == 6) return Adagrad{v[0], v[1], v[2], v[3], v[4], v[5] != 0};
  if (name == "rowwise_adagrad" && v.size() == 6) {
    return RowwiseAdagrad{v[0], v[1], v[2], v[3], v[4], v[5] != 0};
  }
  if (name == "adam" && v.size() == 7) {
    return Adam{v[0], v[1], v[2], v[3], v[4], v[5] != 0, v[6] != 0};
  }
  if (name == "adamw" && v.size() == 7) {
    return AdamW{v[0], v[1], v[2], v[3], v[4], v[5] != 0, v[6] != 0};
  }
  if (name == "ftrl" && v.size() == 5) return Ftrl{v[0], v[1], v[2], v[3], v[4]};
  throw std::invalid_argument("[step] these are not the values of a rule");
}

// Its inputs start with each table's anchor, and then the gradients' keys, values and splits.
// Values whose split is not empty are a wider tensor; see split_part.h.
struct GradientsOp {
  explicit GradientsOp(const Attributes& attributes)
      : ids(attributes.integers("tables")),
        targets(attributes.integers("targets")),
        parts(attributes.integers("parts")),
        threads(
            static_cast<int>(std::clamp<std::int64_t>(attributes.integer("threads"), 0, 1024))) {
    Dims sorted = ids;
    std::ranges::sort(sorted);
    const auto is_table = [&](std::int64_t t) { return t >= 0 && std::cmp_less(t, ids.size()); };
    if (std::cmp_not_equal(attributes.integer("M"), ids.size()) ||
        std::cmp_not_equal(attributes.integer("N"), targets.size()) ||
        parts.size() != targets.size() || std::ranges::adjacent_find(sorted) != sorted.end() ||
        !std::ranges::all_of(targets, is_table)) {
      throw std::invalid_argument(
          "there must be a distinct table for each anchor, and one of them for each gradient");
    }
  }

  std::vector<std::shared_ptr<SharedTable>> tables() const {
    std::vector<std::shared_ptr<SharedTable>> result(ids.size());
    std::ranges::transform(ids, result.begin(), shared_table);
    return result;
  }

  struct Gradients {
    std::vector<RowGradient> rows;
    std::vector<std::vector<float>> copies;  // Some of `rows` may point into these.
  };

  Gradients gradients(Call& call, std::span<const std::shared_ptr<SharedTable>> shared) const {
    const std::size_t count = targets.size();
    Gradients result = {{}, std::vector<std::vector<float>>(count)};
    for (std::size_t g = 0; g < count; ++g) {
      const Table& table = shared[targets[g]]->table;
      const auto keys = call.input<Key>(ids.size() + g);
      const auto values = call.input<float>(ids.size() + count + g);
      const auto split = call.input<std::int64_t>(ids.size() + 2 * count + g).values;
      MatrixView<const float> rows = {values.values.data(), keys.values.size(), table.dim()};
      Dims shape = values.shape;
      if (!split.empty()) {
        rows = split_part(values, split, parts[g], table.dim(), result.copies[g]);
        shape = {static_cast<std::int64_t>(rows.rows), table.options().dim};
      }
      if (keys.shape.size() != 1 || shape != Dims{keys.shape[0], table.options().dim}) {
        throw std::invalid_argument("a gradient of table '" + table.options().name +
                                    "' must have n keys and values of the shape [n, " +
                                    std::to_string(table.dim()) + "], not " + text_of(keys.shape) +
                                    " and " + text_of(shape));
      }
      result.rows.push_back({table, keys.values, rows});
      shared[targets[g]]->last_lookup.offer_plan(keys.values, result.rows.back());
    }
    return result;
  }

  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> targets;  // For each gradient, its table's place in `ids`.
  std::vector<std::int64_t> parts;
  int threads;
};

struct GradientNorms : GradientsOp {
  using GradientsOp::GradientsOp;

  static void infer(Shapes& shapes) { shapes.set_output(0, shapes.vector(-1)); }

  void operator()(Call& call) const {
    const SharedThreads helpers(threads);
    std::ranges::transform(
        gradients(call, tables()).rows,
        call.output<float>(0, {static_cast<std::int64_t>(targets.size())}).begin(),
        [](const RowGradient& gradient) { return static_cast<float>(gradient_norm(gradient)); });
  }
};

struct Step : GradientsOp {
  explicit Step(const Attributes& attributes)
      : GradientsOp(attributes),
        rule_name(attributes.text("rule")),
        owner(attributes.integer("owner")) {}

  static void infer(Shapes& /*shapes*/) {}

  void operator()(Call& call) const {
    auto shared = tables();
    auto [rows, copies] = gradients(call, shared);
    const std::size_t next = ids.size() + 3 * rows.size();
    const auto scales = call.input<float>(next);
    if (!scales.shape.empty() && scales.shape != Dims{static_cast<std::int64_t>(rows.size())}) {
      throw std::invalid_argument("[step] there must be one scale, or one for each gradient");
    }
    for (std::size_t g = 0; g < rows.size(); ++g) {
      rows[g].scale = scales.values[scales.shape.empty() ? 0 : g];
    }
    const UpdateRule rule = rule_of(rule_name, call.input<double>(next + 1).values);

    std::vector<std::string> skipping;
    for (const Table& table : apply(shared, rows, rule)) skipping.push_back(table.options().name);
    if (!skipping.empty()) skip_listener()(skipping);
  }

  std::vector<Table> apply(std::span<const std::shared_ptr<SharedTable>> shared,
                           std::span<const RowGradient> rows, const UpdateRule& rule) const {
    std::vector<std::mutex*> mutexes;
    for (const auto& entry : shared) mutexes.push_back(&entry->step_mutex);
    std::ranges::sort(mutexes);
    std::vector<std::unique_lock<std::mutex>> locks;
    locks.reserve(mutexes.size());
    for (std::mutex* mutex : mutexes) locks.emplace_back(*mutex);

    std::vector<Optimizer*> optimizers;
    std::vector<Table> stepped;
    for (const auto& entry : shared) {
      if (entry->owner != owner) {
        throw std::logic_error("[step] a newer optimizer has taken over table '" +
                               entry->table.options().name +
                               "'; a table has one optimizer at a time");
      }
      entry->optimizer.set_rule(0, rule);
      optimizers.push_back(&entry->optimizer);
      stepped.push_back(entry->table);
    }
    const SharedThreads helpers(threads);
    backward(rows);
    try {
      return Optimizer::step_together(optimizers);
    } catch (...) {
      drop_gradients(stepped);  // They point into this call's inputs.
      throw;
    }
  }

  std::string rule_name;
  std::int64_t owner;
};

}  // namespace

void set_skip_listener(SkipListener listener) { skip_listener() = std::move(listener); }

std::vector<OpDefinition> step_ops() {
  std::vector<const char*> inputs = {"anchors: M * resource", "keys: N * int64",
                                     "values: N * float", "splits: N * int64"};
  std::vector<const char*> attributes = {"M: int >= 1",       "N: int >= 0",
                                         "tables: list(int)", "targets: list(int)",
                                         "parts: list(int)",  "threads: int = 0"};
  const OpDefinition norms = {"KeyrowGradientNorms", inputs,
                              {"norms: float"},      attributes,
                              /*stateful=*/true,     kernel_of<GradientNorms>()};
  inputs.insert(inputs.end(), {"scales: float", "settings: double"});
  attributes.insert(attributes.end(), {"rule: string", "owner: int"});
  return {norms, {"KeyrowStep", inputs, {}, attributes, /*stateful=*/true, kernel_of<Step>()}};
}

}  // namespace keyrow::tensorflow
