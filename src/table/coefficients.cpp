#include "table/coefficients.h"

#include <cmath>
#include <concepts>
#include <limits>

#include "base/error.h"

namespace keyrow {
namespace {

using math::RuleKind;

template <class Rule>
concept AnyAdagrad = std::same_as<Rule, Adagrad> || std::same_as<Rule, RowwiseAdagrad>;

template <class Rule>
concept AnyAdam = std::same_as<Rule, Adam> || std::same_as<Rule, AdamW>;

// Each check is written so that NaN fails it.
struct Ranges {
  const char* optimizer;

  void not_negative(const char* name, double value) const {
    if (!(value >= 0 && value <= std::numeric_limits<float>::max())) {
      fail(optimizer, name, " = ", value, " must be finite and not negative");
    }
  }
  void below_one(const char* name, double value) const {
    if (!(value >= 0 && value < 1)) fail(optimizer, name, " = ", value, " must lie in [0, 1)");
  }
  void up_to_ten(const char* name, double value) const {
    if (!(value >= 0 && value <= 10)) fail(optimizer, name, " = ", value, " must lie in [0, 10]");
  }
};

void check(const Sgd& rule) {
  const Ranges ranges{"SGD"};
  ranges.not_negative("lr", rule.lr);
  ranges.not_negative("weight_decay", rule.weight_decay);
}

template <AnyAdagrad Rule>
void check(const Rule& rule) {
  const Ranges ranges{std::same_as<Rule, Adagrad> ? "Adagrad" : "RowwiseAdagrad"};
  ranges.not_negative("lr", rule.lr);
  ranges.not_negative("lr_decay", rule.lr_decay);
  ranges.not_negative("weight_decay", rule.weight_decay);
  ranges.not_negative("initial_accumulator_value", rule.initial_accumulator_value);
  ranges.not_negative("eps", rule.eps);
}

void check(const Adam& rule) {
  const Ranges ranges{"Adam"};
  ranges.not_negative("lr", rule.lr);
  ranges.below_one("betas[0]", rule.beta1);
  ranges.below_one("betas[1]", rule.beta2);
  ranges.not_negative("eps", rule.eps);
  ranges.not_negative("weight_decay", rule.weight_decay);
}

void check(const AdamW& rule) {
  const Ranges ranges{"AdamW"};
  ranges.up_to_ten("lr", rule.lr);
  ranges.below_one("betas[0]", rule.beta1);
  ranges.below_one("betas[1]", rule.beta2);
  ranges.below_one("eps", rule.eps);
  ranges.up_to_ten("weight_decay", rule.weight_decay);
}

void check(const Ftrl& rule) {
  const Ranges ranges{"FTRL"};
  ranges.not_negative("lr", rule.lr);
  ranges.not_negative("beta", rule.beta);
  ranges.not_negative("l1", rule.l1);
  ranges.not_negative("l2", rule.l2);
  ranges.not_negative("the initial accumulator", rule.initial_n);
}

float narrow(double value) { return static_cast<float>(value); }

math::Coefficients at_step(const Sgd& rule, double /*step*/) {
  return {.kind = RuleKind::kSgd, .rate = narrow(rule.lr), .l2 = narrow(rule.weight_decay)};
}

template <AnyAdagrad Rule>
math::Coefficients at_step(const Rule& rule, double step) {
  return {.kind = std::same_as<Rule, Adagrad> ? RuleKind::kAdagrad : RuleKind::kRowwiseAdagrad,
          .rate = narrow(rule.lr / (1 + (step - 1) * rule.lr_decay)),
          .eps = narrow(rule.eps),
          .l2 = narrow(rule.weight_decay)};
}

template <AnyAdam Rule>
math::Coefficients at_step(const Rule& rule, double step) {
  constexpr bool kDecoupled = std::same_as<Rule, AdamW>;
  return {.kind = rule.amsgrad ? RuleKind::kAmsgrad : RuleKind::kAdam,
          .rate = narrow(rule.lr / (1 - std::pow(rule.beta1, step))),
          .eps = narrow(rule.eps),
          .l2 = narrow(kDecoupled ? 0 : rule.weight_decay),
          .keep = narrow(kDecoupled ? 1 - rule.lr * rule.weight_decay : 1),
          .gain1 = narrow(1 - rule.beta1),
          .beta2 = narrow(rule.beta2),
          .gain2 = narrow(1 - rule.beta2),
          .correction2 = narrow(1 / std::sqrt(1 - std::pow(rule.beta2, step)))};
}

math::Coefficients at_step(const Ftrl& rule, double step) {
  // The rule divides by lr, and a warm-up may start at 0.
  if (narrow(rule.lr) == 0) return at_step(Sgd{.lr = 0}, step);
  return {.kind = RuleKind::kFtrl,
          .rate = narrow(rule.lr),
          .eps = narrow(rule.beta),
          .l1 = narrow(rule.l1),
          .l2 = narrow(rule.l2),
          .initial_n = narrow(rule.initial_n)};
}

StateLayout layout_of(const Sgd& /*rule*/, std::size_t /*dim*/) { return {}; }

template <AnyAdagrad Rule>
StateLayout layout_of(const Rule& rule, std::size_t dim) {
  return {std::same_as<Rule, Adagrad> ? dim : 1, narrow(rule.initial_accumulator_value)};
}

StateLayout layout_of(const AnyAdam auto& rule, std::size_t dim) {
  return {dim * (rule.amsgrad ? math::AdamRule<true>::kSlots : math::AdamRule<false>::kSlots), 0};
}

StateLayout layout_of(const Ftrl& /*rule*/, std::size_t dim) {
  return {dim * math::FtrlRule::kSlots, 0};
}

}  // namespace

void validate(const UpdateRule& rule) {
  std::visit([](const auto& typed) { check(typed); }, rule);
}

math::Coefficients coefficients(const UpdateRule& rule, std::uint64_t step) {
  return std::visit([=](const auto& typed) { return at_step(typed, static_cast<double>(step)); },
                    rule);
}

StateLayout state_layout(const UpdateRule& rule, std::size_t dim) {
  return std::visit([=](const auto& typed) { return layout_of(typed, dim); }, rule);
}

math::RuleKind state_kind(const UpdateRule& rule) {
  return std::holds_alternative<Ftrl>(rule) ? RuleKind::kFtrl : coefficients(rule, 1).kind;
}

bool maximizes(const UpdateRule& rule) {
  return std::visit(
      [](const auto& typed) {
        if constexpr (requires { typed.maximize; }) return typed.maximize;
        return false;
      },
      rule);
}

}  // namespace keyrow
