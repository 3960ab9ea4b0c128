// Lookups, and what their gradients need.
//
// A lookup takes the handle of its table's anchor, which it never reads: that orders it against
// steps, and receives its gradient. `like` is an empty [0, dim] tensor, from which shape inference
// learns the dim. The `keys` output repeats the ids, so that a gradient depends on its lookup.
#include <algorithm>
#include <limits>
#include <utility>

#include "keyrow/frontend/row_gradients.h"
#include "keyrow/frontend/shared_threads.h"
#include "keyrow/lookup.h"
#include "keyrow/runtime.h"
#include "keyrow/text.h"
#include "ops.h"
#include "shared_tables.h"

namespace keyrow::tensorflow {
namespace {

constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

LookupMode mode_of(const Attributes& attributes) {
  const std::string name = attributes.text("mode");
  if (name == "insert") return LookupMode::kInsert;
  return name == "find" ? LookupMode::kFind : LookupMode::kPreview;
}

std::shared_ptr<KeptLookup> kept(std::shared_ptr<const void> keys, Plan plan) {
  return std::make_shared<KeptLookup>(std::move(keys), std::move(plan));
}

struct TableOp {
  explicit TableOp(const Attributes& attributes)
      : id(attributes.integer("table")),
        max_threads(attributes.integer("threads")),
        mode(mode_of(attributes)) {}

  // Checks the `like` input against the table.
  Table table_for(Call& call, std::size_t like) const {
    Table table = shared_table(id)->table;
    const Dims expected = {0, table.options().dim};
    if (const Dims shape = call.input<float>(like).shape; shape != expected) {
      throw std::invalid_argument("[lookup] `like` has the shape " + text_of(shape) + ", not " +
                                  text_of(expected));
    }
    return table;
  }

  // TensorFlow runs the lookups of several tables side by side, so a short one wakes no helper.
  int threads(std::size_t ids, std::size_t dim) const {
    constexpr std::size_t kGrain = 1 << 19;
    const std::size_t limit = max_threads > 0 ? max_threads : num_threads();
    return static_cast<int>(std::clamp<std::size_t>(ids * (dim + 32) / kGrain, 1, limit));
  }

  std::int64_t id;
  std::int64_t max_threads;
  LookupMode mode;
};

struct Lookup : TableOp {
  using TableOp::TableOp;

  static void infer(Shapes& shapes) {
    shapes.set_output(0,
                      shapes.concatenate(shapes.input(2), shapes.slice(shapes.input(1), 1, kEnd)));
    shapes.set_output(1, shapes.input(2));
  }

  void operator()(Call& call) const {
    const Feature feature = {table_for(call, 1)};
    auto [ids, shape] = call.input<Key>(2);
    shape.push_back(feature.table.options().dim);
    const MatrixView<float> rows = {call.output<float>(0, shape).data(), ids.size(),
                                    feature.table.dim()};
    call.forward<Key>(2, 1);
    const SharedThreads helpers(threads(ids.size(), rows.columns));
    const JaggedBatch batch = {
        .keys = ids, .bags = {}, .format = BagFormat::kUniform, .samples = ids.size()};
    Plan plan = lookup_sequences({&feature, 1}, batch, {&rows, 1}, mode);
    if (mode != LookupMode::kInsert) return;
    // A copy, since an input may be the memory of a NumPy array.
    const auto keys = std::make_shared<std::vector<Key>>(ids.begin(), ids.end());
    shared_table(id)->last_lookup.set(kept(keys, std::move(plan)), *keys, 0);
  }
};

// Each column of the ids has its own table. Here `like` is [0, columns, dim], and `keys` has a
// row for each column.
struct ColumnLookup {
  explicit ColumnLookup(const Attributes& attributes)
      : ids(attributes.integers("tables")),
        threads(static_cast<int>(std::clamp<std::int64_t>(attributes.integer("threads"), 0, 1024))),
        mode(mode_of(attributes)) {
    if (std::cmp_not_equal(attributes.integer("N"), ids.size())) {
      throw std::invalid_argument("there must be a table for each anchor");
    }
  }

  static void infer(Shapes& shapes) {
    const std::size_t count = shapes.inputs() - 2;
    c::Shape* samples = shapes.slice(shapes.input(count + 1), 0, 1);
    shapes.set_output(0, shapes.concatenate(samples, shapes.slice(shapes.input(count), 1, kEnd)));
    shapes.set_output(1, shapes.concatenate(shapes.slice(shapes.input(count), 1, 2), samples));
  }

  void operator()(Call& call) const {
    const std::size_t count = ids.size();
    std::vector<std::shared_ptr<SharedTable>> shared;
    std::vector<Table> tables;
    for (const std::int64_t id : ids)
      tables.push_back(shared.emplace_back(shared_table(id))->table);
    Dims shape = {0, std::ssize(ids), tables[0].options().dim};
    const auto given = call.input<Key>(count + 1);
    if (given.shape.size() != 2 || given.shape[1] != shape[1] ||
        call.input<float>(count).shape != shape) {
      throw std::invalid_argument("[lookup] the ids have the shape " + text_of(given.shape) +
                                  ", and need a column for each of " + std::to_string(count) +
                                  " tables of one dim");
    }
    const std::size_t samples = shape[0] = given.shape[0];
    const MatrixView<float> rows = {call.output<float>(0, shape).data(), samples,
                                    count * tables[0].dim()};
    const std::span<Key> keys = call.output<Key>(1, {shape[1], shape[0]});
    const auto owner = call.share_output();
    const SharedThreads helpers(threads);
    Plan plan = lookup_columns(tables, {given.values.data(), samples, count}, keys, rows, mode);
    if (mode != LookupMode::kInsert) return;
    const auto lookup = kept(owner, std::move(plan));
    for (std::size_t c = 0; c < count; ++c) {
      shared[c]->last_lookup.set(lookup, keys.subspan(c * samples, samples), c);
    }
  }

  std::vector<std::int64_t> ids;
  int threads;
  LookupMode mode;
};

// Its last inputs are the ids, the offsets and the weights, if there are any. The offsets are a
// scalar if the bags lie along the ids' last axis.
struct PoolingOp : TableOp {
  explicit PoolingOp(const Attributes& attributes)
      : TableOp(attributes),
        pooling(attributes.text("pooling") == "mean" ? Pooling::kMean : Pooling::kSum),
        weighted(attributes.integer("weighted") > 0) {}

  struct Bags {
    JaggedBatch batch;
    Dims ids_shape;
    Dims output_shape;
  };

  Bags bags_of(Call& call, std::size_t first, const Table& table) const {
    const auto ids = call.input<Key>(first);
    const auto offsets = call.input<std::int64_t>(first + 1);
    Bags bags = {{.keys = ids.values, .bags = {}}, ids.shape, {}};
    if (offsets.shape.empty() && !ids.shape.empty()) {
      bags.batch.format = BagFormat::kUniform;
      bags.output_shape.assign(ids.shape.begin(), ids.shape.end() - 1);
    } else if (ids.shape.size() == 1 && offsets.shape.size() == 1 && offsets.shape[0] > 0) {
      bags.batch.bags = offsets.values;
      bags.output_shape = {offsets.shape[0] - 1};
    } else {
      throw std::invalid_argument(
          "[lookup] bags are the last axis of the ids, or 1-D ids with 1-D offsets from 0 to their "
          "number; these have the shapes " +
          text_of(ids.shape) + " and " + text_of(offsets.shape));
    }
    bags.batch.samples = 1;
    for (const std::int64_t size : bags.output_shape) bags.batch.samples *= size;
    bags.output_shape.push_back(table.options().dim);
    if (weighted) {
      const auto weights = call.input<float>(first + 2);
      if (weights.shape != ids.shape) {
        throw std::invalid_argument("[lookup] the weights have the shape " +
                                    text_of(weights.shape) + ", and the ids " + text_of(ids.shape));
      }
      bags.batch.weights = weights.values;
    }
    return bags;
  }

  Pooling pooling;
  bool weighted;
};

struct PooledLookup : PoolingOp {
  using PoolingOp::PoolingOp;

  static void infer(Shapes& shapes) {
    shapes.set_output(1, shapes.input(2));
    const std::int64_t offsets_rank = shapes.rank(shapes.input(3));
    if (offsets_rank < 0) return;
    c::Shape* bags = offsets_rank == 0 ? shapes.slice(shapes.input(2), 0, -1) : shapes.vector(-1);
    shapes.set_output(0, shapes.concatenate(bags, shapes.slice(shapes.input(1), 1, kEnd)));
  }

  void operator()(Call& call) const {
    const Feature feature = {table_for(call, 1), 0, pooling};
    const Bags bags = bags_of(call, 2, feature.table);
    const MatrixView<float> output = {call.output<float>(0, bags.output_shape).data(),
                                      bags.batch.samples, feature.table.dim()};
    call.forward<Key>(2, 1);
    const SharedThreads helpers(threads(bags.batch.keys.size(), output.columns));
    lookup({&feature, 1}, bags.batch, output, mode);
  }
};

struct PooledLookupGradient : PoolingOp {
  explicit PooledLookupGradient(const Attributes& attributes)
      : PoolingOp(attributes), of_weights(attributes.integer("of_weights") > 0) {}

  static void infer(Shapes& shapes) {
    shapes.set_output(
        0, shapes.concatenate(shapes.vector(-1), shapes.slice(shapes.input(1), 1, kEnd)));
    shapes.set_output(1, shapes.input(2));
  }

  void operator()(Call& call) const {
    const Feature feature = {table_for(call, 1), 0, pooling};
    const Bags bags = bags_of(call, 2, feature.table);
    const auto gradient = call.input<float>(0);
    if (gradient.shape != bags.output_shape) {
      throw std::invalid_argument("[backward] the gradient has the shape " +
                                  text_of(gradient.shape) + ", not " + text_of(bags.output_shape));
    }
    const std::size_t ids = bags.batch.keys.size();
    const std::size_t dim = feature.table.dim();
    const auto values =
        call.output<float>(0, {static_cast<std::int64_t>(ids), feature.table.options().dim});
    const auto weights = call.output<float>(1, bags.ids_shape);
    if (!of_weights) std::ranges::fill(weights, 0.0F);
    const SharedThreads helpers(threads(ids, dim));
    unpool_gradient(feature, bags.batch, mode, {gradient.values.data(), bags.batch.samples, dim},
                    values, of_weights ? weights : std::span<float>());
  }

  bool of_weights;  // Without it, their gradient is zeros, and no row is read.
};

struct Contains {
  explicit Contains(const Attributes& attributes) : id(attributes.integer("table")) {}

  static void infer(Shapes& shapes) { shapes.set_output(0, shapes.input(0)); }

  void operator()(Call& call) const {
    const auto [keys, shape] = call.input<Key>(0);
    const SharedThreads alone(1);
    shared_table(id)->table.contains(keys, call.output<bool>(0, shape));
  }

  std::int64_t id;
};

struct HashKeys {
  explicit HashKeys(const Attributes& /*attributes*/) {}

  static void infer(Shapes& shapes) { shapes.set_output(0, shapes.input(0)); }

  void operator()(Call& call) const {
    const auto [texts, shape] = call.input<String>(0);
    std::ranges::transform(texts, call.output<Key>(0, shape).begin(),
                           [](const String& text) { return hash_key(text.view()); });
  }
};

}  // namespace

std::vector<OpDefinition> lookup_ops() {
  const char* table = "table: int";
  const char* mode = "mode: {'insert', 'preview', 'find'}";
  const char* threads = "threads: int = 0";
  const char* pooling = "pooling: {'sum', 'mean'}";
  const char* weighted = "weighted: int >= 0";
  const char* weights = "weights: weighted * float";
  return {
      {"KeyrowLookup",
       {"anchor: resource", "like: float", "ids: int64"},
       {"rows: float", "keys: int64"},
       {table, mode, threads},
       /*stateful=*/true,
       kernel_of<Lookup>()},
      {"KeyrowColumnLookup",
       {"anchors: N * resource", "like: float", "ids: int64"},
       {"rows: float", "keys: int64"},
       {"N: int >= 1", "tables: list(int)", mode, threads},
       /*stateful=*/true,
       kernel_of<ColumnLookup>()},
      {"KeyrowPooledLookup",
       {"anchor: resource", "like: float", "ids: int64", "offsets: int64", weights},
       {"pooled: float", "keys: int64"},
       {table, mode, pooling, weighted, threads},
       /*stateful=*/true,
       kernel_of<PooledLookup>()},
      // These two take a lookup's `keys`, so they can be neither folded nor merged with another's.
      {"KeyrowPooledLookupGradient",
       {"gradient: float", "like: float", "keys: int64", "offsets: int64", weights},
       {"values: float", "weights_gradient: float"},
       {table, mode, pooling, weighted, "of_weights: int", threads},
       /*stateful=*/false,
       kernel_of<PooledLookupGradient>()},
      {"KeyrowContains",
       {"keys: int64"},
       {"found: bool"},
       {table},
       /*stateful=*/false,
       kernel_of<Contains>()},
      {"KeyrowHashKeys",
       {"texts: string"},
       {"keys: int64"},
       {},
       /*stateful=*/false,
       kernel_of<HashKeys>()},
  };
}

}  // namespace keyrow::tensorflow
