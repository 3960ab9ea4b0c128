// Runs of format 1 read numbers and lists through text. The keys in their tables depend on it.
#pragma once

#include <string>

#include "keyrow/data/column.h"

namespace keyrow::data {

// A whole number has no point, any other is as Arrow writes it, and a list has | between its items.
void append_text_of_v1(const Cell& cell, std::string& text);
TextBuilder text_of_v1(const TypedCells& cells);

}  // namespace keyrow::data
