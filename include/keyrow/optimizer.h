// Applies the tables' pending gradients.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/rules.h"
#include "keyrow/table.h"

namespace keyrow {

// A table has one optimizer at a time. A second one takes over with fresh state, after which the
// first one's step() throws std::logic_error.
class Optimizer {
 public:
  Optimizer();
  Optimizer(std::span<const Table> tables, const UpdateRule& rule);
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  // Adds tables that share a rule. Groups are numbered from 0.
  void add_group(std::span<const Table> tables, const UpdateRule& rule);

  // Changes a group's values, such as `lr`. The new rule must keep the same state per row.
  void set_rule(std::size_t group, const UpdateRule& rule);

  // Gives each key touched since the last step one update with its summed gradient, and consumes
  // what is pending; then admits and evicts. The bits of the result do not depend on the number of
  // threads.
  //
  // An update that would leave a row or its state not finite is skipped: both stay as they were,
  // and TableStats::skipped_updates rises. Returns the tables in which that has happened. A step
  // does not wait for a GPU, so a table there is returned by a later one.
  std::vector<Table> step();

  // The steps of several optimizers as one, so that threads share all their tables.
  static std::vector<Table> step_together(std::span<Optimizer* const> optimizers);

  // Throws as step() would if a newer optimizer has taken over one of the tables.
  void check() const;

  // Drops what is pending.
  void zero_grad();

 private:
  struct State;
  friend const void* identity_of(const Optimizer& optimizer) { return optimizer.state_.get(); }

  std::unique_ptr<State> state_;
};

// Whether an optimizer that still exists has this table in one of its groups.
bool has_optimizer(const Table& table);

}  // namespace keyrow
