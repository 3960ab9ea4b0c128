// Recommends with a retrieval model that `keyrow export` wrote.
//
//   serve::Recommender model("export");
//   const auto version = model.current();
//   const Key user = serve::key_of("ann", "user");
//   const retrieval::Rankings lists = version->ranker().recommend({&user, 1},
//   version->options(10));
//
// Every call is thread-safe, also in a forked child. A damaged export throws DamagedExport.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "keyrow/retrieval/ranker.h"
#include "keyrow/serve/endpoint.h"
#include "keyrow/serve/follower.h"

namespace keyrow::serve {

// Opens the index of an export, which is what Faiss's write_index() wrote. The bytes last only for
// the call. Without a loader, or if it returns an empty function, searches are exact.
using IndexLoader = std::function<retrieval::VectorSearch(std::span<const std::byte>)>;

// The key that this id had in training. Throws InputError, which names `field`, for a missing
// value, a list, or a float that has lost digits.
Key key_of(const Cell& id, std::string_view field);

// Whether `keyrow export` wrote it from a retrieval run.
bool is_recommender(const Export& source);

// One export. It never changes.
class RecommenderVersion {
 public:
  // Throws std::invalid_argument unless is_recommender(*source). It reads no list and no vector.
  explicit RecommenderVersion(const std::shared_ptr<const Export>& source,
                              const IndexLoader& load_index = {});

  const std::string& id() const { return source_->id(); }
  const std::string& metadata() const { return source_->metadata(); }
  const retrieval::Ranker& ranker() const { return ranker_; }
  // With the index, if there is one. They are valid as long as this object.
  retrieval::RankOptions options(std::size_t k) const;
  // Whether training was given these ids as integers, and not as text.
  bool has_integer_ids(retrieval::Side side) const;

 private:
  std::shared_ptr<const Export> source_;
  retrieval::Ranker ranker_;
  retrieval::VectorSearch search_;
  bool integer_users_ = false;
  bool integer_items_ = false;
};

// The export in a directory, and those that later replace it: see current() and refresh().
class Recommender : public Follower<RecommenderVersion> {
 public:
  // With `verify`, it checksums the whole export now, and not each block at its first use.
  explicit Recommender(const std::filesystem::path& directory, bool verify = false,
                       IndexLoader load_index = {});
};

inline constexpr std::size_t kMaxRequestUsers = 1000;

// Turns the body of an HTTP request into that of its reply, as Endpoint does. docs/retrieval.md has
// the formats. A reply's rows are its items, of which it may have kMaxRequestRows.
class RecommenderEndpoint {
 public:
  // Each request adds its ids to `totals`, which must outlive this: first users, then items.
  RecommenderEndpoint(std::shared_ptr<const RecommenderVersion> model, std::span<IdCounts> totals);

  Reply recommend(std::string_view body) const;
  Reply similar(std::string_view body) const;

 private:
  std::shared_ptr<const RecommenderVersion> model_;
  std::span<IdCounts> totals_;
};

}  // namespace keyrow::serve
