// From Python's objects to cells that point into them.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/serve/model.h"

namespace keyrow::bindings {

// The cells stay valid as long as this object, with or without the GIL, whatever other threads do
// to the containers that they came from. An ordinary record needs no memory from the heap.
class PythonCells {
 public:
  // `plain(value, is_number)` turns any other object into None, a str, bytes, a bool, an int, a
  // float, a NumPy float32 or a list, and raises TypeError if it is no cell.
  explicit PythonCells(nanobind::handle plain) : plain_(plain) {}

  std::pmr::memory_resource* memory() { return &memory_; }
  std::span<serve::Cell> allocate(std::size_t count);

  serve::Cell convert(nanobind::handle value, const serve::Column& column,
                      std::optional<std::size_t> record) {
    return convert(value, {column, record}, false);
  }

 private:
  struct Place {
    const serve::Column& column;
    std::optional<std::size_t> record;
  };

  serve::Cell convert(nanobind::handle value, Place place, bool is_item);
  std::optional<serve::Cell> builtin(nanobind::handle value, Place place, bool is_item);
  serve::Cell text(nanobind::handle value);
  serve::Cell integer(nanobind::handle value, Place place);
  serve::Cell list(nanobind::handle value, Place place);

  nanobind::handle plain_;
  std::array<std::byte, 8192> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  std::pmr::vector<nanobind::object> owners_{&memory_};
};

}  // namespace keyrow::bindings
