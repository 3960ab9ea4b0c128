#include "checkpoint/part_reader.h"

#include <algorithm>
#include <cmath>

#include "backend/faults.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "checkpoint/row_conversion.h"

namespace keyrow::checkpoint {
namespace {

constexpr std::size_t kSliceBytes = std::size_t{4} << 20;  // Small enough to stay in the cache.
constexpr std::size_t kAppendedKeys = std::size_t{1} << 18;

// A part's keys and usage, in slices. It checks them on the way, since a file may change between
// its verification and its use.
class KeyReader {
 public:
  KeyReader(const Directory& directory, const TableRecord& record, const Part& part,
            std::optional<Key> padding, std::size_t max_keys)
      : file_(directory, part.file),
        part_(part),
        max_keys_(std::min<std::uint64_t>(max_keys, part.count)),
        keys_(max_keys_) {
    const std::vector<TensorInfo> tensors = record.tensors_of(part);
    file_.expect(tensors);
    has_usage_ = std::ranges::count(tensors, "usage", &TensorInfo::name) > 0;
    if (has_usage_) {
      pairs_ = Buffer<std::int64_t>(2 * max_keys_);
      usage_ = Buffer<KeyUsage>(max_keys_);
    }
    if (part.kind == PartKind::kRows) padding_ = padding;
  }

  const TensorReader& file() const { return file_; }
  std::size_t max_keys() const { return max_keys_; }
  std::uint64_t first() const { return first_; }
  std::span<const Key> keys() const { return {keys_.data(), count_}; }
  std::span<const KeyUsage> usage() const { return {usage_.data(), has_usage_ ? count_ : 0}; }

  bool next() {
    const Key last = count_ > 0 ? keys_[count_ - 1] : 0;
    first_ += count_;
    count_ = std::min<std::uint64_t>(max_keys_, part_.count - first_);
    if (count_ == 0) return false;
    file_.read(file_.tensor("keys"), first_ * sizeof(Key),
               chars_of(std::span(keys_.data(), count_)));
    if ((first_ > 0 && keys_[0] <= last) ||
        std::ranges::adjacent_find(keys(), std::greater_equal()) != keys().end()) {
      file_.refuse("has keys that do not ascend");
    }
    if (padding_ && std::ranges::binary_search(keys(), *padding_)) {
      file_.refuse("has a row for key " + std::to_string(*padding_) +
                   ", which is the table's padding_idx");
    }
    if (has_usage_) read_usage();
    return true;
  }

 private:
  void read_usage() {
    file_.read(file_.tensor("usage"), first_ * 16, chars_of(std::span(pairs_.data(), 2 * count_)));
    for (std::size_t i = 0; i < count_; ++i) {
      if ((pairs_[2 * i] | pairs_[2 * i + 1]) < 0) file_.refuse("has a negative count or age");
      const std::uint64_t age = std::min(pairs_[2 * i + 1] + part_.older_by, kLargestCount);
      usage_[i] = {keys_[i], pairs_[2 * i], static_cast<std::int64_t>(age)};
    }
  }

  TensorReader file_;
  const Part& part_;
  std::size_t max_keys_;
  std::optional<Key> padding_;
  bool has_usage_;
  std::uint64_t first_ = 0;
  std::size_t count_ = 0;
  Buffer<Key> keys_;
  Buffer<std::int64_t> pairs_;
  Buffer<KeyUsage> usage_;
};

void read_in_parallel(const TensorReader& file, const char* name, std::uint64_t offset,
                      std::span<char> bytes) {
  const TensorInfo& tensor = file.tensor(name);
  parallel_ranges(bytes.size(), kChunkBytes, [&](std::size_t begin, std::size_t end) {
    file.read(tensor, offset + begin, bytes.subspan(begin, end - begin));
  });
}

// The items of a slice whose keys this rank holds.
class Selection {
 public:
  Selection(std::span<const Key> keys, const Placement& placement)
      : total_(keys.size()), is_all_(placement.shard_count() == 1) {
    for (std::size_t i = 0; !is_all_ && i < keys.size(); ++i) {
      if (placement.holds(keys[i])) kept_.push_back(i);
    }
    is_all_ = is_all_ || kept_.size() == total_;
  }

  bool empty() const { return !is_all_ && kept_.empty(); }

  // `values` has the same number for each item. The result lives as long as it and this object.
  template <class T>
  std::span<const T> of(std::span<const T> values) {
    if (is_all_) return values;
    const std::size_t width = values.size() / total_;
    auto* copy = static_cast<T*>(copies_.emplace_back(kept_.size() * width, sizeof(T)).data());
    for (std::size_t k = 0; k < kept_.size(); ++k) {
      std::ranges::copy(values.subspan(kept_[k] * width, width), copy + k * width);
    }
    return {copy, kept_.size() * width};
  }

 private:
  std::size_t total_;
  bool is_all_;
  std::vector<std::size_t> kept_;
  std::vector<Block> copies_;
};

// Reads the tensor of this name for the slice at which `keys` stands.
FieldReader field_reader(const TensorReader& file, const char* name, const KeyReader& keys,
                         std::size_t item_bytes) {
  return [&file, tensor = &file.tensor(name), &keys, item_bytes](std::uint64_t offset,
                                                                 std::span<char> bytes) {
    file.read(*tensor, keys.first() * item_bytes + offset, bytes);
  };
}

// For rows that the table takes as they are.
void append_part(const Directory& directory, const TableRecord& record, const Part& part,
                 bool with_state, const TableOptions& options, const Appender& append) {
  KeyReader keys(directory, record, part, options.padding_idx, kAppendedKeys);
  const FieldReader rows = field_reader(keys.file(), "rows", keys, row_bytes_of(options));
  std::optional<TensorReader> state_file;
  FieldReader state;
  if (with_state && part.state && record.optimizer->width > 0) {
    state_file.emplace(directory, *part.state).expect(record.state_tensors_of(part));
    state = field_reader(*state_file, "state", keys, record.optimizer->width * sizeof(float));
  }
  while (keys.next()) {
    append({.key_kind = KeyKind::kRows, .keys = keys.keys(), .usage = keys.usage()}, rows, state);
  }
}

}  // namespace

void check_part(const Directory& directory, const TableRecord& record, const Part& part,
                const TableOptions& options) {
  const RowType saved_type = record.options.dtype;
  const bool may_overflow = part.kind == PartKind::kRows && options.dtype != saved_type &&
                            options.dtype != RowType::kFloat32;
  const std::size_t dim = may_overflow ? options.dim : 0;
  KeyReader reader(directory, record, part, options.padding_idx, kSliceBytes / (256 + 4 * dim));
  const std::size_t saved_bytes = dim * element_bytes(saved_type);
  const Buffer<std::byte> saved(reader.max_keys() * saved_bytes);
  while (reader.next()) {
    if (!may_overflow) continue;
    const std::size_t count = reader.keys().size();
    reader.file().read(reader.file().tensor("rows"), reader.first() * saved_bytes,
                       chars_of(std::span(saved.data(), count * saved_bytes)));
    for (std::size_t i = 0; i < count * dim; ++i) {
      const float value = element_at(saved.data(), i, saved_type);
      if (stays_finite(value, options.dtype) || !std::isfinite(value)) continue;
      fail("load", "table '", options.name, "' was saved with the value ", value, " for key ",
           reader.keys()[i / dim], ", which overflows its dtype here; use float32 rows");
    }
  }
}

void apply_part(const Directory& directory, const TableRecord& record, const Part& part,
                bool with_state, const UsageEstimate* estimate, const TableOptions& options,
                const Placement& placement, Store& store) {
  const bool has_rows = part.kind == PartKind::kRows;
  const bool estimates = has_rows && estimate != nullptr;
  if (has_rows && !estimates && record.options.dtype == options.dtype &&
      placement.shard_count() == 1) {
    if (const Appender append = store.appender(part.count))
      return append_part(directory, record, part, with_state, options, append);
  }
  const std::size_t dim = has_rows ? options.dim : 0;
  const std::size_t width = (with_state || estimates) && part.state ? record.optimizer->width : 0;
  KeyReader reader(directory, record, part, options.padding_idx,
                   kSliceBytes / (64 + 4 * (dim + width)));
  std::optional<TensorReader> state_file;
  if (width > 0) state_file.emplace(directory, *part.state).expect(record.state_tensors_of(part));

  const RowType saved_type = record.options.dtype;
  const std::size_t saved_bytes = dim * element_bytes(saved_type);
  const std::size_t row_bytes = dim * element_bytes(options.dtype);
  const bool converts = saved_type != options.dtype;
  const Buffer<std::byte> saved(reader.max_keys() * saved_bytes);
  const Buffer<std::byte> converted(converts ? reader.max_keys() * row_bytes : 0);
  const Buffer<float> state(reader.max_keys() * width);
  const Buffer<KeyUsage> estimated(estimates ? reader.max_keys() : 0);
  while (reader.next()) {
    const std::size_t count = reader.keys().size();
    Selection local(reader.keys(), placement);
    if (local.empty()) continue;
    if (part.kind == PartKind::kRemoved) {
      store.erase(local.of(reader.keys()));
      continue;
    }
    if (has_rows) {
      read_in_parallel(reader.file(), "rows", reader.first() * saved_bytes,
                       chars_of(std::span(saved.data(), count * saved_bytes)));
    }
    if (converts) convert(saved.data(), saved_type, converted.data(), options.dtype, count * dim);
    const std::span<float> floats(state.data(), count * width);
    if (state_file)
      read_in_parallel(*state_file, "state", reader.first() * width * sizeof(float),
                       chars_of(floats));
    if (estimates) estimate->fill(reader.keys(), saved.data(), floats, {estimated.data(), count});
    store.put({has_rows ? KeyKind::kRows : KeyKind::kWaiting, local.of(reader.keys()),
               local.of<std::byte>({(converts ? converted : saved).data(), count * row_bytes}),
               local.of<float>(floats.first(with_state ? floats.size() : 0)),
               local.of<KeyUsage>(estimates ? std::span<const KeyUsage>(estimated.data(), count)
                                            : reader.usage())});
  }
}

}  // namespace keyrow::checkpoint
