// The Cholesky factor of a small symmetric matrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

namespace keyrow::retrieval {

// L, with L times its transpose equal to the matrix.
class Cholesky {
 public:
  // A pivot is kept above `floor` times its diagonal entry, so a singular matrix has a factor too.
  Cholesky(std::vector<double> matrix, std::size_t size, double floor)
      : values_(std::move(matrix)), size_(size) {
    for (std::size_t i = 0; i < size; ++i) {
      double* row = &values_[i * size];
      const double diagonal = row[i];
      solve({row, i});
      for (std::size_t j = 0; j < i; ++j) row[i] -= row[j] * row[j];
      row[i] = std::sqrt(std::max({row[i], floor * diagonal, 1e-60}));
    }
  }

  double pivot(std::size_t i) const { return values_[i * size_ + i]; }

  // Multiplies `x` by the inverse of as many leading rows and columns of L.
  void solve(std::span<double> x) const {
    for (std::size_t i = 0; i < x.size(); ++i) {
      double rest = x[i];
      for (std::size_t j = 0; j < i; ++j) rest -= values_[i * size_ + j] * x[j];
      x[i] = rest / pivot(i);
    }
  }

  // The same for the transpose of all of L.
  void solve_transposed(std::span<double> x) const {
    for (std::size_t i = size_; i-- > 0;) {
      x[i] /= pivot(i);
      for (std::size_t j = 0; j < i; ++j) x[j] -= values_[i * size_ + j] * x[i];
    }
  }

 private:
  std::vector<double> values_;
  std::size_t size_;
};

}  // namespace keyrow::retrieval
