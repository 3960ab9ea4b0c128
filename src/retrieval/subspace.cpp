#include "retrieval/subspace.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/buffer.h"
#include "base/parallel.h"
#include "keyrow/lookup.h"
#include "learn/kernels.h"
#include "retrieval/cholesky.h"

namespace keyrow::retrieval {
namespace {

// An edge is scaled by its ends' degrees to these powers. With -0.5 on both sides, each small group
// that is cut off from the rest would take a dimension.
constexpr double kUserExponent = -0.35;
constexpr double kItemExponent = -0.3;

constexpr std::size_t kBagsPerLookup = 4096;
constexpr std::size_t kRowsPerProduct = 256;

struct WeightedKey {
  Key key;
  float weight;
};

// Pools bag b, whose members are member(b, offsets[b]) and so on. `output(first, count)` gives the
// memory for some bags' rows, and `done(first, rows)` is told when they are there.
template <class Member, class Output, class Done>
void pool_bags(const Table& table, std::span<const std::int64_t> offsets, const Member& member,
               const Output& output, const Done& done) {
  const Feature feature = {table};
  std::vector<Key> keys;
  std::vector<float> weights;
  std::vector<std::int64_t> starts;
  for (std::size_t first = 0; first + 1 < offsets.size(); first += kBagsPerLookup) {
    const std::size_t count = std::min(kBagsPerLookup, offsets.size() - 1 - first);
    const std::int64_t base = offsets[first];
    keys.resize(offsets[first + count] - base);
    weights.resize(keys.size());
    starts.resize(count);
    parallel_ranges(count, 256, [&](std::size_t begin, std::size_t end) {
      for (std::size_t bag = first + begin; bag < first + end; ++bag) {
        starts[bag - first] = offsets[bag] - base;
        for (std::int64_t at = offsets[bag]; at < offsets[bag + 1]; ++at) {
          const auto [key, weight] = member(bag, at);
          keys[at - base] = key;
          weights[at - base] = weight;
        }
      }
    });
    const MatrixView<float> rows = {output(first), count, table.dim()};
    lookup({&feature, 1}, {keys, starts, BagFormat::kStarts, 1, count, weights}, rows);
    done(first, MatrixView<const float>{rows.data, count, table.dim()});
  }
}

// The products of all pairs of columns. The rows are divided by their number alone, so that the
// sums do not depend on the threads.
std::vector<double> gram_matrix(MatrixView<const float> matrix) {
  const std::size_t dim = matrix.columns;
  const std::size_t blocks = divide_up(matrix.rows, kRowsPerProduct);
  const std::size_t parts =
      std::min(blocks, std::clamp<std::size_t>((1 << 20) / (dim * dim), 4, 64));
  std::vector<std::vector<double>> sums(parts, std::vector<double>(dim * dim));
  parallel_for(parts, threads_for(parts, 1), [&](std::size_t part, int /*worker*/) {
    std::vector<float> products(dim * dim);
    for (std::size_t block = part; block < blocks; block += parts) {
      const std::size_t first = block * kRowsPerProduct;
      const float* rows = matrix.data + first * dim;
      learn::kernels().multiply({rows, 1, dim, rows, dim, products.data(), dim, dim, dim,
                                 std::min(kRowsPerProduct, matrix.rows - first)});
      for (std::size_t i = 0; i < products.size(); ++i) sums[part][i] += products[i];
    }
  });
  for (std::size_t part = 1; part < parts; ++part)
    std::ranges::transform(sums[0], sums[part], sums[0].begin(), std::plus());
  return std::move(sums[0]);
}

// Cholesky QR. A column keeps a power of its length, which estimates its eigenvalue, so that
// dimensions beyond those that the data needs count for less.
void orthogonalize(MatrixView<float> matrix) {
  const std::size_t dim = matrix.columns;
  const Cholesky factor(gram_matrix({matrix.data, matrix.rows, dim}), dim, 1e-5);
  std::vector<float> inverse(dim * dim);
  std::vector<double> row(dim);
  for (std::size_t i = 0; i < dim; ++i) {
    std::ranges::fill(row, 0);
    row[i] = 1;
    factor.solve(row);
    for (std::size_t j = 0; j < dim; ++j) {
      const double scale = std::pow(factor.pivot(j) / factor.pivot(0), 0.3);
      inverse[i * dim + j] = static_cast<float>(std::clamp(row[j] * scale, -1e30, 1e30));
    }
  }
  parallel_ranges(matrix.rows, kRowsPerProduct, [&](std::size_t begin, std::size_t end) {
    constexpr std::size_t kRows = 32;
    std::vector<float> copy(kRows * dim);
    for (std::size_t first = begin; first < end; first += kRows) {
      const std::size_t count = std::min(kRows, end - first);
      float* rows = matrix.data + first * dim;
      std::copy_n(rows, count * dim, copy.begin());
      learn::kernels().multiply(
          {copy.data(), dim, 1, inverse.data(), dim, rows, dim, count, dim, dim});
    }
  });
}

}  // namespace

void iterate_subspace(const Graph& graph, Table& items) {
  const std::size_t dim = items.dim();
  const std::vector<float> user_factors = powers_of(graph.user_degrees, kUserExponent);
  const std::vector<float> item_factors = powers_of(graph.item_degrees, kItemExponent);
  const auto weight_of = [&](std::size_t edge, std::size_t user, std::size_t item) {
    return graph.weights[edge] * user_factors[user] * item_factors[item];
  };

  Table users({.name = "user", .dim = static_cast<std::int64_t>(dim)});
  const Buffer<float> user_rows(kBagsPerLookup * dim);
  pool_bags(
      items, graph.user_offsets,
      [&](std::size_t user, std::size_t edge) {
        const std::size_t item = graph.items[edge];
        return WeightedKey{graph.item_keys[item], weight_of(edge, user, item)};
      },
      [&](std::size_t /*first*/) { return user_rows.data(); },
      [&](std::size_t first, MatrixView<const float> rows) {
        users.set(IntView(graph.user_keys).subview(first, rows.rows), rows);
      });

  const Buffer<float> item_rows(graph.item_count() * dim);
  pool_bags(
      users, graph.item_offsets,
      [&](std::size_t item, std::size_t at) {
        const auto [user, edge] = graph.users[at];
        return WeightedKey{graph.user_keys[user], weight_of(edge, user, item)};
      },
      [&](std::size_t first) { return item_rows.data() + first * dim; },
      [](std::size_t /*first*/, MatrixView<const float> /*rows*/) {});
  orthogonalize({item_rows.data(), graph.item_count(), dim});
  items.set(graph.item_keys, {item_rows.data(), graph.item_count(), dim});
}

UnitVectors unit_vectors(std::span<const Key> keys, const Table& items) {
  const std::size_t dim = items.dim();
  UnitVectors result = {std::vector<float>(keys.size() * dim), std::vector<float>(keys.size())};
  items.get(keys, {result.values.data(), keys.size(), dim});
  std::vector<double> squares(keys.size());
  parallel_ranges(keys.size(), 1024, [&](std::size_t begin, std::size_t end) {
    for (std::size_t item = begin; item < end; ++item) {
      const std::span<float> row = std::span(result.values).subspan(item * dim, dim);
      double sum = 0;
      for (const double value : row) sum += value * value;
      squares[item] = sum;
      const double scale = sum > 0 ? 1 / std::sqrt(sum) : 0;
      for (float& value : row) value = static_cast<float>(value * scale);
    }
  });
  const double mean =
      std::accumulate(squares.begin(), squares.end(), 1e-300) / static_cast<double>(keys.size());
  for (std::size_t item = 0; item < keys.size(); ++item)
    result.lengths[item] = static_cast<float>(std::sqrt(squares[item] / mean));
  return result;
}

}  // namespace keyrow::retrieval
