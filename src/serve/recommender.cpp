#include "keyrow/serve/recommender.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/json.h"
#include "retrieval/model_arrays.h"
#include "serve/export_reader.h"
#include "serve/input_errors.h"

namespace keyrow::serve {
namespace {

// The arrays are a mapped file, and the vectors an exported table.
class ExportStorage final : public retrieval::Storage {
 public:
  ExportStorage(std::shared_ptr<const Export> source, std::shared_ptr<const BlockFile> file)
      : source_(std::move(source)), vectors_(source_->table("item")), file_(std::move(file)) {}

  std::size_t dim() const { return vectors_.dim(); }

  void read_vectors(const retrieval::ModelArrays& model, std::span<const std::uint32_t> items,
                    const float** rows, std::vector<float>& buffer) const override {
    std::vector<Key> keys;
    keys.reserve(items.size());
    for (const std::uint32_t item : items) keys.push_back(model.items.keys[item]);
    buffer.resize(std::max(buffer.size(), items.size() * dim()));
    if (vectors_.lookup(keys, {buffer.data(), keys.size(), dim()}) != 0) refuse();
    for (std::size_t i = 0; i < items.size(); ++i) rows[i] = &buffer[i * dim()];
  }

  void verify(std::span<const std::byte> bytes) const override {
    if (!file_->verified())
      file_->need(reinterpret_cast<const char*>(bytes.data()) - file_->data(), bytes.size());
  }

  void check_unchanged() const override { file_->check_unchanged(); }

  [[noreturn]] void refuse() const override {
    check_unchanged();
    fail<DamagedExport>("export", file_->record().name, " holds arrays that do not fit each other");
  }

 private:
  std::shared_ptr<const Export> source_;
  const ExportedTable& vectors_;
  std::shared_ptr<const BlockFile> file_;
};

std::shared_ptr<const retrieval::ModelArrays> mapped_arrays(
    const std::shared_ptr<const Export>& source) {
  if (!is_recommender(*source))
    fail("Recommender", "this is not the export of a retrieval run, so it cannot recommend");
  if (checkpoint::Json::parse(source->metadata())["model"]["version"].number<std::int64_t>() != 1)
    fail("Recommender", "the export is from a newer Keyrow; install that");
  auto [tensors, file] = dynamic_cast<const MappedExport&>(*source).mapped_tensors();
  if (!file) fail("Recommender", "the export has no tensors");
  const auto storage = std::make_shared<ExportStorage>(source, std::move(file));
  return std::make_shared<retrieval::ModelArrays>(std::move(tensors), storage->dim(), storage);
}

}  // namespace

Key key_of(const Cell& id, std::string_view field) {
  static const data::CellRules kRules({}, data::Decimal::kLikelyPoint, true);
  if (id.type() == Cell::Type::kList) throw InputError(field, {}, "has a list in place of an id");
  const auto [key, is_rounded] = kRules.id(id);
  if (is_rounded) throw InputError(field, {}, rounded_id_problem(id));
  if (key == kRules.missing_key()) throw InputError(field, {}, "has no value in place of an id");
  return key;
}

bool is_recommender(const Export& source) try {
  return checkpoint::Json::parse(source.metadata())["model"]["kind"].text() == "graphrank";
} catch (const checkpoint::Malformed&) {
  return false;
}

RecommenderVersion::RecommenderVersion(const std::shared_ptr<const Export>& source,
                                       const IndexLoader& load_index)
    : source_(source), ranker_(mapped_arrays(source)) {
  const checkpoint::Json metadata = checkpoint::Json::parse(source->metadata());
  integer_users_ = metadata["model"]["user_type"].text() != "string";
  integer_items_ = metadata["model"]["item_type"].text() != "string";
  const auto [tensors, file] = dynamic_cast<const MappedExport&>(*source).mapped_tensors();
  if (const auto index = tensors.find("index"); index != tensors.end() && load_index) {
    const std::span<const std::byte> bytes = index->second.bytes;
    file->need(reinterpret_cast<const char*>(bytes.data()) - file->data(), bytes.size());
    search_ = load_index(bytes);
    file->check_unchanged();
  }
}

retrieval::RankOptions RecommenderVersion::options(std::size_t k) const {
  return {.k = k, .search = search_ ? &search_ : nullptr};
}

bool RecommenderVersion::has_integer_ids(retrieval::Side side) const {
  return side == retrieval::Side::kUser ? integer_users_ : integer_items_;
}

Recommender::Recommender(const std::filesystem::path& directory, bool verify,
                         IndexLoader load_index)
    : Follower(
          directory,
          [load = std::move(load_index)](const std::shared_ptr<const Export>& source) {
            return std::make_shared<const RecommenderVersion>(source, load);
          },
          verify) {}

}  // namespace keyrow::serve
