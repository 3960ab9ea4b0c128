#include "base/error.h"
#include "base/random.h"
#include "data/text.h"
#include "keyrow/retrieval/interactions.h"

namespace keyrow::retrieval {

std::size_t IdTexts::Hash::operator()(Key key) const noexcept { return mix64(key); }

void IdTexts::add(Key key, std::string_view text) {
  if (!places_.try_emplace(key, places_.size()).second) return;
  texts_.bytes += data::trim(text);
  texts_.end_cell();
}

void IdTexts::add(std::span<const Key> keys, const data::TextCells& texts) {
  if (keys.size() != texts.size()) fail("IdTexts", "the keys and the texts differ in number");
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (i == 0 || keys[i] != keys[i - 1]) add(keys[i], texts[i]);
  }
}

void IdTexts::add(const IdTexts& others) {
  if (&others == this) return;
  const data::TextCells texts(others.texts_.offsets, others.texts_.bytes);
  for (const auto& [key, place] : others.places_) add(key, texts[place]);
}

data::TextBuilder IdTexts::texts_of(std::span<const Key> keys) const {
  const data::TextCells known(texts_.offsets, texts_.bytes);
  data::TextBuilder result;
  for (const Key key : keys) {
    if (const auto found = places_.find(key); found != places_.end()) {
      result.bytes += known[found->second];
    } else {
      result.bytes += data::text_of(key);
    }
    result.end_cell();
  }
  return result;
}

}  // namespace keyrow::retrieval
