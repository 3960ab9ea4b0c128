#include "keyrow/lookup.h"

#include <algorithm>

#include "base/shapes.h"
#include "table/batch.h"
#include "table/device.h"
#include "table/locate.h"
#include "table/state.h"

namespace keyrow {

struct PlanState {
  struct Part {
    Table table;
    std::size_t output;
    std::size_t column;
    bool trains;  // The table was not frozen.
    std::uint64_t store_version = 0;
  };
  struct Shape {
    std::size_t rows;
    std::size_t columns;
  };

  ShortList<Part> parts;  // One per feature, in the order of their outputs.
  LockOrder tables;
  std::vector<Shape> outputs;
  std::optional<std::size_t> weight_count;
  const Backend* backend = nullptr;
  std::shared_ptr<const DevicePlan> device;

  std::span<const Part> parts_of(std::size_t output) const {
    if (output >= outputs.size()) return {};
    return outputs.size() == 1 ? std::span(parts) : std::span(parts).subspan(output, 1);
  }
};

namespace {

// A table without an optimizer refuses gradients after this many forward and backward passes.
constexpr int kMaxPassesWithoutOptimizer = 8;

LockOrder tables_of(std::span<const PlanState::Part> parts) {
  ShortList<TableState*> tables;
  tables.reserve(parts.size());
  for (const PlanState::Part& part : parts) tables.push_back(&state_of(part.table));
  return LockOrder(std::move(tables));
}

// With the tables locked.
void check_same_stores(const char* operation, std::span<const PlanState::Part> parts) {
  for (const PlanState::Part& part : parts) {
    if (state_of(part.table).store_version == part.store_version) continue;
    fail<std::logic_error>(operation, "table '", part.table.options().name,
                           "' has been moved or loaded since the lookup");
  }
}

Plan run_lookup(std::span<const Feature> features, const JaggedBatch& batch,
                std::span<const MatrixView<float>> outputs, LookupMode mode, bool pooled,
                bool reads = true) {
  const auto plan = std::make_shared<PlanState>();
  plan->parts.reserve(features.size());
  for (std::size_t f = 0, column = 0; f < features.size(); ++f) {
    plan->parts.push_back({features[f].table, pooled ? 0 : f, pooled ? column : 0, false});
    column += features[f].table.dim();
  }
  for (const auto& output : outputs) plan->outputs.push_back({output.rows, output.columns});
  if (pooled && batch.weights) plan->weight_count = batch.weights->size();
  plan->tables = tables_of(plan->parts);

  ShortList<FeatureRequest> requests;
  requests.reserve(features.size());
  const TableLocks locks(plan->tables,
                         mode == LookupMode::kInsert ? Access::kWrite : Access::kRead);
  const TableState& first = state_of(features[0].table);
  first.check_arrays("lookup", {batch.keys.data(), batch.bags.data(), outputs[0].data,
                                batch.weights ? batch.weights->data() : nullptr});
  if (!reads && first.device.type != DeviceType::kCpu) {
    fail("backward", "table '", first.options.name, "' must be on the CPU");
  }
  for (std::size_t f = 0; f < features.size(); ++f) {
    PlanState::Part& part = plan->parts[f];
    TableState& table = state_of(part.table);
    if (table.device != first.device) {
      fail("lookup", "table '", first.options.name, "' is on ", name_of(first.device), " and '",
           table.options.name, "' on ", name_of(table.device), "; one lookup takes one device");
    }
    table.check_intact("lookup");
    part.store_version = table.store_version;
    part.trains = !table.frozen;
    table.read_since_backward.store(true, std::memory_order_relaxed);
    requests.push_back({.store = table.store.get(),
                        .input = features[f].input,
                        .pooling = features[f].pooling,
                        .mode = table.frozen ? LookupMode::kFind : mode,
                        .output = part.output,
                        .column = part.column});
  }
  plan->backend = first.backend;
  plan->device = first.backend->lookup({requests, batch, outputs, pooled, reads});
  return Plan(plan);
}

// A gradient opens a new pass if there has been a lookup since the last one, or if it is a second
// one for the same feature of the same lookup.
bool opens_pass(const TableState& table, const PendingGradient& gradient) {
  return table.read_since_backward ||
         std::ranges::any_of(table.pending, [&](const PendingGradient& earlier) {
           return earlier.plan == gradient.plan && earlier.feature == gradient.feature;
         });
}

void check_passes(const TableState& table) {
  if (table.passes_without_optimizer >= kMaxPassesWithoutOptimizer) {
    fail<std::logic_error>(
        "backward", "table '", table.options.name, "' has had gradients from ",
        table.passes_without_optimizer,
        " passes, and no optimizer to apply them. PyTorch's optimizers do not reach tables: give "
        "it a Keyrow optimizer, or freeze it with requires_grad_(False), in C++ set_frozen(true)");
  }
}

Gradient keep(const PlanState& plan, const Gradient& gradient, std::size_t output) {
  if (output >= plan.outputs.size()) {
    fail("backward", "there is no output ", output, " among ", plan.outputs.size());
  }
  const auto [rows, columns] = plan.outputs[output];
  check_shape("backward", "the gradient", gradient.values, rows, columns);
  if (plan.backend == &cpu_backend() && is_gpu_memory(gradient.values.data)) {
    fail("backward", "the tables are on the CPU, and the gradient is on a GPU");
  }
  return plan.backend->keep(gradient);
}

const float* first_value(MatrixView<const float> gradient, const PlanState::Part& part) {
  return gradient.rows > 0 ? gradient.data + part.column : nullptr;
}

}  // namespace

bool Plan::trains(std::size_t output) const {
  return std::ranges::any_of(state_->parts_of(output), &PlanState::Part::trains);
}

Plan lookup(std::span<const Feature> features, const JaggedBatch& batch, MatrixView<float> output,
            LookupMode mode) {
  check_batch(features, batch);
  std::size_t columns = 0;
  for (const Feature& feature : features) columns += feature.table.dim();
  check_shape("lookup", "the output", output, batch.samples, columns);
  return run_lookup(features, batch, {&output, 1}, mode, /*pooled=*/true);
}

Plan lookup_sequences(std::span<const Feature> features, const JaggedBatch& batch,
                      std::span<const MatrixView<float>> outputs, LookupMode mode) {
  check_batch(features, batch);
  if (outputs.size() != features.size()) {
    fail("lookup", "there are ", outputs.size(), " outputs for ", features.size(), " features");
  }
  for (std::size_t f = 0; f < features.size(); ++f) {
    check_shape("lookup", "an output", outputs[f], outputs[f].rows, features[f].table.dim());
  }
  return run_lookup(features, batch, outputs, mode, /*pooled=*/false);
}

Plan locate(const Table& table, IntView keys, LookupMode mode) {
  const Feature feature = {table};
  const JaggedBatch batch = {
      .keys = keys, .bags = {}, .format = BagFormat::kUniform, .samples = keys.size()};
  const MatrixView<float> shape = {nullptr, keys.size(), table.dim()};
  check_sizes(batch);
  return run_lookup({&feature, 1}, batch, {&shape, 1}, mode, /*pooled=*/false, /*reads=*/false);
}

bool is_current(const Plan& plan) {
  const PlanState& state = state_of(plan);
  const TableLocks locks(state.tables, Access::kRead);
  const auto has_same_store = [](const PlanState::Part& part) {
    return state_of(part.table).store_version == part.store_version;
  };
  return std::ranges::all_of(state.parts, has_same_store) && state.device->is_current();
}

double squared_norm(const Plan& plan, const Gradient& gradient) {
  const PlanState& state = state_of(plan);
  const TableLocks locks(state.tables, Access::kRead);
  check_same_stores("gradient_norm", state.parts);
  const PendingGradient pending = {
      state.device, 0, gradient.values.data, gradient.values.stride, gradient.scale, nullptr};
  const StepJob job = {state_of(state.parts[0].table).store.get(), {&pending, 1}};
  return state.backend->squared_norms({&job, 1})[0];
}

void backward(const Plan& plan, const Gradient& gradient, std::size_t output) {
  const PlanState& state = state_of(plan);
  const Gradient kept = keep(state, gradient, output);

  const std::span<const PlanState::Part> parts = state.parts_of(output);
  const TableLocks locks(state.outputs.size() == 1 ? state.tables : tables_of(parts),
                         Access::kWrite);
  check_same_stores("backward", parts);
  ShortList<std::pair<TableState*, PendingGradient>> additions;
  std::vector<TableState*> opened;
  additions.reserve(parts.size());
  for (const PlanState::Part& part : parts) {
    TableState& table = state_of(part.table);
    if (!part.trains || table.frozen) continue;
    PendingGradient pending = {.plan = state.device,
                               .feature = static_cast<std::size_t>(&part - state.parts.data()),
                               .values = first_value(kept.values, part),
                               .stride = kept.values.stride,
                               .scale = gradient.scale,
                               .owner = kept.owner};
    if (table.optimizer == nullptr && opens_pass(table, pending)) {
      check_passes(table);
      if (std::ranges::count(opened, &table) == 0) opened.push_back(&table);
    }
    additions.emplace_back(&table, std::move(pending));
  }
  std::size_t added = 0;
  try {
    for (; added < additions.size(); ++added) {
      additions[added].first->pending.push_back(std::move(additions[added].second));
    }
  } catch (...) {
    while (added > 0) additions[--added].first->pending.pop_back();
    throw;
  }
  for (const auto& addition : additions) ++addition.first->gradient_version;
  for (TableState* table : opened) {
    table->read_since_backward = false;
    ++table->passes_without_optimizer;
  }
}

void copy_gradient(const Plan& plan, MatrixView<const float> values, std::size_t output) {
  const PlanState& state = state_of(plan);
  const Gradient copy = keep(state, {values}, output);
  const std::span<const PlanState::Part> parts = state.parts_of(output);
  // Releasing these may run the caller's code, so they outlive the locks.
  std::vector<std::shared_ptr<const void>> owners;
  const TableLocks locks(tables_of(parts), Access::kWrite);
  for (const PlanState::Part& part : parts) {
    for (PendingGradient& pending : state_of(part.table).pending) {
      if (pending.plan != state.device || pending.values != first_value(values, part)) continue;
      owners.push_back(pending.owner);
      pending.values = first_value(copy.values, part);
      pending.stride = copy.values.stride;
      pending.owner = copy.owner;
    }
  }
}

void weight_gradient(const Plan& plan, MatrixView<const float> gradient, std::span<float> result) {
  const PlanState& state = state_of(plan);
  if (!state.weight_count) fail("weight_gradient", "the lookup had no weights");
  if (result.size() != *state.weight_count) {
    fail("weight_gradient", "the result has ", result.size(), " places for ", *state.weight_count,
         " weights");
  }
  const auto [rows, columns] = state.outputs[0];
  check_shape("weight_gradient", "the gradient", gradient, rows, columns);
  const TableLocks locks(state.tables, Access::kRead);
  check_same_stores("backward", state.parts);
  state_of(state.parts[0].table).check_arrays("backward", {gradient.data, result.data()});
  state.backend->weight_gradient(*state.device, gradient, result);
}

}  // namespace keyrow
