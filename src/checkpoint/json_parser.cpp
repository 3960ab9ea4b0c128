// Builds a Json from text, within limits on size and depth. Names must be distinct.
#include <algorithm>

#include "checkpoint/json.h"
#include "checkpoint/json_reader.h"

namespace keyrow::checkpoint {

class Json::Parser {
 public:
  explicit Parser(std::string_view text) : reader_(text) {
    if (text.size() > kMaxBytes) reader_.refuse("more than 32 MB");
  }

  Json document() {
    Json result = value(0);
    reader_.expect_end();
    return result;
  }

 private:
  Json value(int depth) {
    if (depth > kMaxDepth || ++values_ > kMaxValues)
      reader_.refuse("too many values, or too deep ones,");
    if (reader_.take("null")) return {};
    if (reader_.take("true")) return true;
    if (reader_.take("false")) return false;
    if (reader_.peek() == '"') return std::string(reader_.string(buffer_));
    if (reader_.peek() == '{') return object(depth);
    if (reader_.peek() == '[') {
      Array items;
      reader_.items([&] { items.push_back(value(depth + 1)); });
      return items;
    }
    Json number;
    number.value_ = Literal{std::string(reader_.number().spelling)};
    return number;
  }

  Json object(int depth) {
    Object members;
    reader_.members([&](std::string_view name) { members.emplace_back(name, value(depth + 1)); });
    std::vector<std::string_view> names(members.size());
    std::ranges::transform(members, names.begin(),
                           [](const auto& m) { return std::string_view(m.first); });
    std::ranges::sort(names);
    if (std::ranges::adjacent_find(names) != names.end())
      reader_.refuse("a name twice in the object that ends");
    return members;
  }

  JsonReader reader_;
  std::string buffer_;
  std::size_t values_ = 0;
};

Json Json::parse(std::string_view text) { return Parser(text).document(); }

}  // namespace keyrow::checkpoint
