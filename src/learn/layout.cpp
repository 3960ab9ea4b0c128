#include "learn/layout.h"

#include "base/random.h"

namespace keyrow::learn {
namespace {

// "a x b", or a number where that would be too long for a table or could mean another pair.
std::string pair_name(const std::string& first, const std::string& second) {
  std::string name = first + " x " + second;
  if (name.size() <= 128 && name.find(" x ") == name.rfind(" x ")) return name;
  std::uint64_t hash = first.size();
  for (const unsigned char letter : name) hash = derive(hash, letter);
  return std::to_string(hash);
}

std::vector<FieldSpec> fields_of(const ColumnNames& columns, bool pairs) {
  using Kind = FieldSpec::Kind;
  const std::vector<std::string>& ids = columns.ids;
  std::vector<FieldSpec> fields;
  for (std::size_t c = 0; c < ids.size(); ++c) fields.push_back({Kind::kIds, ids[c], c});
  for (std::size_t c = 0; c < columns.numbers.size(); ++c) {
    fields.push_back({Kind::kBuckets, columns.numbers[c], c});
  }
  for (std::size_t a = 0; pairs && ids.size() <= kMaxPairedColumns && a < ids.size(); ++a) {
    for (std::size_t b = 0; b < ids.size(); ++b) {
      if (ids[a] < ids[b]) fields.push_back({Kind::kPair, pair_name(ids[a], ids[b]), a, b});
    }
  }
  return fields;
}

}  // namespace

Layout::Layout(const ColumnNames& columns, const Recipe& recipe)
    : fields_(fields_of(columns, recipe.pairs)) {
  const auto dim = static_cast<std::size_t>(recipe.dim);
  const auto take = [this](std::size_t lines) { return (tile_.lines += lines) - lines; };
  tile_.inputs = {fields_.size(), columns.numbers.size(), columns.ids.size(), dim};
  take(number_line(columns.numbers.size()));
  tile_.first_vector_line = take(columns.ids.size() * dim);
  for (std::size_t l = 0, input_line = 0; l <= recipe.hidden.size(); ++l) {
    const std::size_t inputs = take(1) + 1 - input_line;
    const std::size_t outputs = l < recipe.hidden.size() ? recipe.hidden[l] : 1;
    layers_.push_back({inputs, outputs, weight_count_, input_line, take(outputs), 0, 0});
    weight_count_ += inputs * outputs;
    input_line = layers_.back().output_line;
  }
  for (Layer& layer : layers_) {
    layer.gradient_line = take(layer.outputs);
    layer.transposed_line = take(layer.outputs);
  }
  tile_.layers = layers_.data();
  tile_.layer_count = layers_.size();
  tile_.vector_sum_line = take(dim);
  tile_.vector_gradient_line = take(columns.ids.size() * dim);
  for (std::size_t* line : {&tile_.prediction_line, &tile_.label_line, &tile_.row_weight_line,
                            &tile_.loss_line, &tile_.curvature_line}) {
    *line = take(1);
  }
}

std::vector<std::size_t> Layout::input_lines(std::size_t field) const {
  const FieldSpec& spec = fields_[field];
  std::vector<std::size_t> lines;
  for (std::size_t i = 0; i < kFieldLines; ++i) lines.push_back(field * kFieldLines + i);
  if (spec.kind == FieldSpec::Kind::kBuckets) lines.push_back(number_line(spec.column));
  for (std::size_t d = 0; spec.kind == FieldSpec::Kind::kIds && d < tile_.inputs.dim; ++d) {
    lines.push_back(vector_line(spec.column) + d);
  }
  return lines;
}

}  // namespace keyrow::learn

std::vector<keyrow::ColumnPair> keyrow::counted_pairs(const ColumnNames& columns,
                                                      const Recipe& recipe) {
  std::vector<ColumnPair> pairs;
  for (const learn::FieldSpec& field : learn::fields_of(columns, recipe.pairs)) {
    if (field.kind != learn::FieldSpec::Kind::kPair) continue;
    pairs.push_back({field.name, field.column, field.other_column});
  }
  return pairs;
}
