// The JSON of replies.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "checkpoint/json.h"
#include "data/text.h"

namespace keyrow::serve {

inline std::string json_string(std::string_view text) {
  return checkpoint::Json(std::string(text)).dump();
}

inline void append_scores(std::span<const float> scores, std::string& json) {
  json += '[';
  for (const float& score : scores) {
    if (&score != scores.data()) json += ',';
    const std::string text = data::text_of(score);
    json += text;
    if (text.find_first_of(".e") == std::string::npos) json += ".0";  // For typed clients.
  }
  json += ']';
}

}  // namespace keyrow::serve
