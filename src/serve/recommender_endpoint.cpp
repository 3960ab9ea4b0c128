#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "base/error.h"
#include "keyrow/serve/recommender.h"
#include "serve/reply_text.h"
#include "serve/request_reader.h"

namespace keyrow::serve {
namespace {

using retrieval::Side;

struct RankingRequest {
  std::string subject;  // The member that has the ids.
  std::vector<Key> keys;
  std::size_t k = 0;
  bool include_seen = false;
};

// Reads an object with exactly one of `subjects`. Those that end in s hold lists.
class RankingParser {
 public:
  RankingParser(std::string_view body, std::initializer_list<std::string_view> subjects,
                std::size_t default_k, bool has_history)
      : reader_(body), subjects_(subjects), has_history_(has_history) {
    request_.k = default_k;
  }

  RankingRequest parse() {
    try {
      if (reader_.peek() != '{') throw InputError("body", {}, "must be a JSON object " + usage());
      reader_.members([&](std::string_view name) { read_member(std::string(name)); });
      reader_.expect_end();
    } catch (const checkpoint::Malformed& error) {
      throw InputError(field_, {}, error.what());
    }
    if (request_.subject.empty()) throw InputError("body", {}, "must be an object " + usage());
    return std::move(request_);
  }

 private:
  std::string usage() const {
    std::string text = "with";
    for (const std::string_view& subject : subjects_)
      text.append(&subject == subjects_.data() ? " \"" : " or \"").append(subject).append("\"");
    return text;
  }

  void read_member(const std::string& name) {
    field_ = name;
    if (std::ranges::find(given_, name) != given_.end())
      throw InputError(name, {}, "is given twice");
    given_.push_back(name);
    if (name == "k") {
      const Cell k = reader_.cell();
      if (k.type() != Cell::Type::kInteger || k.integer() < 1)
        throw InputError(name, {}, "must be a whole number, at least 1");
      request_.k = k.integer();
    } else if (name == "include_seen" && has_history_) {
      request_.include_seen = reader_.take("true");
      if (!request_.include_seen && !reader_.take("false"))
        throw InputError(name, {}, "must be true or false");
    } else if (std::ranges::find(subjects_, name) == subjects_.end()) {
      throw InputError(name, {}, "is not known here; send an object " + usage());
    } else if (!request_.subject.empty()) {
      throw InputError(name, {}, "cannot be combined with \"" + request_.subject + '"');
    } else {
      read_ids(name);
    }
    field_ = "body";
  }

  void read_ids(const std::string& name) {
    request_.subject = name;
    const Cell ids = reader_.cell();
    if (!name.ends_with('s')) return request_.keys.push_back(key_of(ids, name));
    if (ids.type() != Cell::Type::kList) throw InputError(name, {}, "must be a list of ids");
    if (ids.items().size() > kMaxRequestRows) refuse_rows(name);
    for (const Cell& id : ids.items()) request_.keys.push_back(key_of(id, name));
  }

  RequestReader reader_;
  std::vector<std::string_view> subjects_;
  bool has_history_;
  std::string field_ = "body";
  std::vector<std::string> given_;
  RankingRequest request_;
};

void check_reply_size(const retrieval::Ranker& ranker, std::size_t lists, std::size_t k) {
  if (lists > kMaxRequestUsers) {
    throw RequestTooLarge("users", {},
                          "has more than the limit of " + std::to_string(kMaxRequestUsers) +
                              " ids; send smaller requests");
  }
  if (lists * std::min(k, ranker.count(Side::kItem)) > kMaxRequestRows) {
    throw RequestTooLarge("k", {},
                          "asks for more than the limit of " + std::to_string(kMaxRequestRows) +
                              " items in all; send smaller requests");
  }
}

// Returns the number of unknown ones.
std::size_t count_ids(const retrieval::Ranker& ranker, Side side, std::span<const Key> keys,
                      std::span<IdCounts> totals) {
  const std::size_t unknown = std::ranges::count(ranker.find(side, keys), -1);
  IdCounts& total = totals[side == Side::kUser ? 0 : 1];
  std::atomic_ref(total.ids).fetch_add(keys.size(), std::memory_order_relaxed);
  std::atomic_ref(total.unknown).fetch_add(unknown, std::memory_order_relaxed);
  return unknown;
}

void append_list(const RecommenderVersion& model, const retrieval::Rankings& lists,
                 std::size_t list, std::string& json) {
  const std::size_t first = lists.offsets[list];
  const std::size_t count = lists.offsets[list + 1] - first;
  const data::TextBuilder built =
      model.ranker().texts(Side::kItem, std::span(lists.items).subspan(first, count));
  const data::TextCells ids(built.offsets, built.bytes);
  json += R"({"items":[)";
  for (std::size_t i = 0; i < count; ++i) {
    if (i > 0) json += ',';
    json += model.has_integer_ids(Side::kItem) ? std::string(ids[i]) : json_string(ids[i]);
  }
  json += R"(],"scores":)";
  append_scores(std::span(lists.scores).subspan(first, count), json);
  json += lists.known[list] != 0 ? R"(,"known":true})" : R"(,"known":false})";
}

}  // namespace

RecommenderEndpoint::RecommenderEndpoint(std::shared_ptr<const RecommenderVersion> model,
                                         std::span<IdCounts> totals)
    : model_(std::move(model)), totals_(totals) {
  if (totals.size() != 2) fail("serve", "there are ", totals.size(), " totals for 2 columns");
}

Reply RecommenderEndpoint::recommend(std::string_view body) const {
  const auto [subject, keys, k, include_seen] =
      RankingParser(body, {"user", "users", "items"}, 20, true).parse();
  const retrieval::Ranker& ranker = model_->ranker();
  const bool is_new = subject == "items";
  check_reply_size(ranker, is_new ? 1 : keys.size(), k);
  count_ids(ranker, is_new ? Side::kItem : Side::kUser, keys, totals_);
  retrieval::RankOptions options = model_->options(k);
  options.include_seen = include_seen;
  const retrieval::Rankings lists =
      is_new ? ranker.recommend_for(keys, options) : ranker.recommend(keys, options);

  Reply reply = {subject == "users" ? R"({"recommendations":[)" : "", lists.items.size(), {}};
  for (std::size_t list = 0; list < lists.known.size(); ++list) {
    if (list > 0) reply.body += ',';
    append_list(*model_, lists, list, reply.body);
  }
  if (subject == "users") reply.body += "]}";
  return reply;
}

Reply RecommenderEndpoint::similar(std::string_view body) const {
  const RankingRequest request = RankingParser(body, {"item"}, 10, false).parse();
  const retrieval::Ranker& ranker = model_->ranker();
  check_reply_size(ranker, 1, request.k);
  if (count_ids(ranker, Side::kItem, request.keys, totals_) > 0)
    throw InputError("item", {}, "is not among the model's items");
  const retrieval::Rankings lists = ranker.similar(request.keys, model_->options(request.k));
  Reply reply = {"", lists.items.size(), {}};
  append_list(*model_, lists, 0, reply.body);
  return reply;
}

}  // namespace keyrow::serve
