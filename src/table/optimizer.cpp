#include "keyrow/optimizer.h"

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/memory_check.h"
#include "table/coefficients.h"
#include "table/jobs.h"
#include "table/state.h"

namespace keyrow {

struct Optimizer::State {
  struct Member {
    Table table;
    std::size_t group;
  };
  struct Groups {
    std::vector<Member> members;
    std::vector<UpdateRule> rules;
    LockOrder tables;
  };

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    for (const Member& member : groups->members) {
      TableState& table = state_of(member.table);
      const std::shared_lock gate(fork_gate());
      const std::lock_guard lock(table.mutex);
      if (table.optimizer == this) table.optimizer = nullptr;
    }
  }

  // Groups are replaced and never changed, so that the mutex is not held while a call that uses
  // them waits for a table.
  std::shared_ptr<const Groups> current() {
    const std::shared_lock gate(fork_gate());
    const std::lock_guard lock(mutex);
    return groups;
  }

  std::mutex mutex;  // Taken only inside the fork gate, and after any table.
  std::shared_ptr<const Groups> groups = std::make_shared<Groups>();
};

Optimizer::Optimizer() : state_(std::make_unique<State>()) {}

Optimizer::Optimizer(std::span<const Table> tables, const UpdateRule& rule) : Optimizer() {
  add_group(tables, rule);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::add_group(std::span<const Table> tables, const UpdateRule& rule) {
  validate(rule);
  const TableLocks locks(tables, Access::kWrite);
  const std::lock_guard lock(state_->mutex);

  const MemoryTally tally;
  auto next = std::make_shared<State::Groups>(*state_->groups);
  State::Groups& groups = *next;
  std::vector<std::function<void()>> installs;
  for (const Table& table : tables) {
    if (std::ranges::count(groups.members, table, &State::Member::table) > 0) {
      fail("optimizer", "table '", table.options().name, "' is given more than once");
    }
    groups.members.push_back({table, groups.rules.size()});
    installs.push_back(state_of(table).store->prepare_state(state_layout(rule, table.dim())));
  }
  groups.rules.push_back(rule);
  ShortList<TableState*> all;
  for (const State::Member& member : groups.members) all.push_back(&state_of(member.table));
  groups.tables = LockOrder(std::move(all));

  for (const auto& install : installs) install();
  for (TableState* table : locks.tables()) {
    table->layout = state_layout(rule, table->options.dim);
    table->optimizer = state_.get();
    table->rule = state_kind(rule);
    table->steps = 0;
    table->journal.forget_baselines();
  }
  state_->groups = std::move(next);
}

void Optimizer::set_rule(std::size_t group, const UpdateRule& rule) {
  validate(rule);
  const std::shared_lock gate(fork_gate());
  const std::lock_guard lock(state_->mutex);
  const std::vector<UpdateRule>& rules = state_->groups->rules;
  if (group >= rules.size()) fail("set_rule", "there is no group ", group, " among ", rules.size());
  if (rule.index() != rules[group].index() ||
      state_layout(rule, 1).width != state_layout(rules[group], 1).width) {
    fail("set_rule", "group ", group,
         " cannot change its kind of rule, or amsgrad, since its state would not fit; make a new "
         "optimizer");
  }
  auto next = std::make_shared<State::Groups>(*state_->groups);
  next->rules[group] = rule;
  state_->groups = std::move(next);
}

std::vector<Table> Optimizer::step() {
  Optimizer* self = this;
  return step_together({&self, 1});
}

std::vector<Table> Optimizer::step_together(std::span<Optimizer* const> optimizers) {
  ShortList<std::shared_ptr<const State::Groups>> all;
  ShortList<TableState*> tables;
  for (Optimizer* optimizer : optimizers) {
    const auto members = all.emplace_back(optimizer->state_->current())->tables.tables();
    tables.insert(tables.end(), members.begin(), members.end());
  }
  const std::size_t count = tables.size();
  if (count == 0) return {};
  TableLocks locks(all.size() == 1 ? all[0]->tables : LockOrder(std::move(tables)), Access::kWrite);
  if (locks.tables().size() < count) fail("step", "a table is given more than once");

  Jobs jobs(count);
  for (std::size_t o = 0; o < all.size(); ++o) {
    for (const auto& [handle, group] : all[o]->members) {
      const TableState& table = state_of(handle);
      table.check_optimizer("step", optimizers[o]->state_.get());
      table.check_intact("step");
      if (table.frozen) continue;
      const UpdateRule& rule = all[o]->rules[group];
      jobs.add(table.device, *table.backend,
               {.store = table.store.get(),
                .gradients = table.pending,
                .coefficients = coefficients(rule, table.steps + 1),
                .sign = maximizes(rule) ? -1.0F : 1.0F,
                .step = table.steps + 1});
    }
  }
  std::vector<Table> skipping;
  skipping.reserve(count);  // Nothing may fail once rows have changed.
  jobs.step();
  for (TableState* table : locks.tables()) {
    if (!table->pending.empty() && !table->frozen) ++table->steps;
    locks.drop_pending(*table);
  }
  for (const auto& groups : all) {
    for (const State::Member& member : groups->members) {
      if (state_of(member.table).has_new_skips()) skipping.push_back(member.table);
    }
  }
  return skipping;
}

void Optimizer::check() const {
  const auto groups = state_->current();
  const TableLocks locks(groups->tables, Access::kRead);
  for (const TableState* table : locks.tables()) {
    table->check_optimizer("step", state_.get());
    table->check_intact("step");
  }
}

void Optimizer::zero_grad() {
  const auto groups = state_->current();
  TableLocks locks(groups->tables, Access::kWrite);
  for (TableState* table : locks.tables()) {
    if (table->optimizer == state_.get()) locks.drop_pending(*table);
  }
}

bool has_optimizer(const Table& table) {
  const TableLocks locks(table, Access::kRead);
  return state_of(table).optimizer != nullptr;
}

}  // namespace keyrow
