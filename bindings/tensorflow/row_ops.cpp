// Table::get and Table::set, for what a front end does to rows around a step. The handle of the
// table's anchor orders them against lookups and steps.
#include "keyrow/frontend/shared_threads.h"
#include "ops.h"
#include "shared_tables.h"

namespace keyrow::tensorflow {
namespace {

struct RowOp {
  explicit RowOp(const Attributes& attributes) : id(attributes.integer("table")) {}

  static void infer(Shapes& /*shapes*/) {}

  std::int64_t id;
};

struct GetRows : RowOp {
  using RowOp::RowOp;

  void operator()(Call& call) const {
    const Table table = shared_table(id)->table;
    const std::span<const Key> keys = call.input<Key>(1).values;
    const std::int64_t count = std::ssize(keys);
    const std::span<float> rows = call.output<float>(0, {count, table.options().dim});
    const SharedThreads alone(1);
    table.get(keys, {rows.data(), keys.size(), table.dim()});
    table.contains(keys, call.output<bool>(1, {count}));
  }
};

struct SetRows : RowOp {
  using RowOp::RowOp;

  void operator()(Call& call) const {
    Table table = shared_table(id)->table;
    const std::span<const Key> keys = call.input<Key>(1).values;
    const auto [rows, shape] = call.input<float>(2);
    if (const Dims expected = {std::ssize(keys), table.options().dim}; shape != expected) {
      throw std::invalid_argument("[set] the shape of rows is " + text_of(shape) +
                                  ", and must be " + text_of(expected));
    }
    const SharedThreads alone(1);
    table.set(keys, {rows.data(), keys.size(), table.dim()});
  }
};

}  // namespace

std::vector<OpDefinition> row_ops() {
  return {
      {"KeyrowGetRows",
       {"anchor: resource", "keys: int64"},
       {"rows: float", "found: bool"},
       {"table: int"},
       /*stateful=*/true,
       kernel_of<GetRows>()},
      {"KeyrowSetRows",
       {"anchor: resource", "keys: int64", "rows: float"},
       {},
       {"table: int"},
       /*stateful=*/true,
       kernel_of<SetRows>()},
  };
}

}  // namespace keyrow::tensorflow
