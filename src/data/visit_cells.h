// Presents a column in Arrow's layout cell by cell.
#pragma once

#include <cstddef>
#include <span>
#include <variant>
#include <vector>

#include "keyrow/data/column.h"

namespace keyrow::data {

inline Cell cell_at(const TextCells& cells, std::size_t i) { return cells[i]; }

inline Cell cell_at(const IntegerCells& cells, std::size_t i) {
  return cells.present.empty() || cells.present[i] ? Cell(cells.values[i]) : Cell();
}

template <class Real>
Cell cell_at(std::span<const Real> cells, std::size_t i) {
  return cells[i];
}

// Calls `visit(i, cell)` for the cells from `begin` up to `end`, which checked_size() must allow.
template <class Visit>
void visit_cells(const TypedCells& cells, std::size_t begin, std::size_t end, const Visit& visit) {
  std::visit(
      [&](const auto& values) {
        if (!cells.lists) {
          for (std::size_t i = begin; i < end; ++i) visit(i, cell_at(values, i));
          return;
        }
        std::vector<Cell> items;
        for (std::size_t i = begin; i < end; ++i) {
          const std::size_t first = (*cells.lists)[i];
          const std::size_t count = (*cells.lists)[i + 1] - first;
          if (count > items.size()) items.resize(count);
          for (std::size_t k = 0; k < count; ++k) items[k] = cell_at(values, first + k);
          visit(i, Cell::list({items.data(), count}));
        }
      },
      cells.values);
}

}  // namespace keyrow::data
