// Learns a value for each of three raw ids from the sums of their bags.
#include <keyrow/lookup.h>
#include <keyrow/optimizer.h>

#include <array>
#include <cmath>
#include <iostream>

int main() {
  const keyrow::Table table({.name = "item", .dim = 1});
  keyrow::Optimizer optimizer({&table, 1}, keyrow::Sgd{.lr = 0.2});
  const std::array features = {keyrow::Feature{table}};

  // Three bags: {a, b}, {b, c} and {c}.
  const keyrow::Key a = -1;
  const keyrow::Key b = 0;
  const keyrow::Key c = 0x7fff'ffff'ffff'ffff;
  const std::array keys = {a, b, b, c, c};
  const std::array offsets = {0, 2, 4, 5};
  const std::array targets = {3.0F, 5.0F, 3.0F};
  const keyrow::JaggedBatch batch = {.keys = keys, .bags = offsets, .samples = 3};

  std::array<float, 3> values = {};
  for (int step = 0; step < 500; ++step) {
    const keyrow::Plan plan = keyrow::lookup(features, batch, {values.data(), 3, 1});
    for (std::size_t i = 0; i < 3; ++i)
      values[i] -= targets[i];  // The gradient of a squared error.
    keyrow::backward(plan, {{values.data(), 3, 1}});
    optimizer.step();
  }

  table.get(std::array{a, b, c}, {values.data(), 3, 1});
  std::cout << "a = " << values[0] << ", b = " << values[1] << ", c = " << values[2] << '\n';
  return std::hypot(values[0] - 1, values[1] - 2, values[2] - 3) < 1e-3 ? 0 : 1;
}
