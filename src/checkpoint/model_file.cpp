#include "checkpoint/model_file.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/buffer.h"
#include "base/error.h"
#include "checkpoint/json.h"
#include "checkpoint/names.h"

namespace keyrow::checkpoint {
namespace {

TensorInfo describe(const std::string& name, const Tensor& tensor) {
  TensorInfo info = {name, std::string(dtype_name(tensor.dtype)), tensor.shape};
  try {
    if (info.bytes() == tensor.bytes.size()) return info;
  } catch (const Malformed& error) {
    fail("save", "tensor '", name, "': ", error.what());
  }
  fail("save", "tensor '", name, "' has ", tensor.bytes.size(),
       " bytes, and its shape and dtype need ", info.bytes());
}

// A name that starts with $ could be taken for a tag, so then the entries are written as pairs.
Json document_of(Json::Object entries) {
  if (std::ranges::none_of(entries, [](const auto& entry) { return entry.first.starts_with('$'); }))
    return entries;
  Json::Array pairs;
  for (auto& [name, value] : entries) pairs.emplace_back(Json::Array{name, std::move(value)});
  return Json::Object{{"$dict", std::move(pairs)}};
}

Json::Object entries_of(const Json& document) {
  const Json* pairs = document.find("$dict");
  if (pairs == nullptr) return document.members();
  Json::Object entries;
  for (const Json& pair : pairs->items()) {
    if (pair.items().size() != 2) throw Malformed("an entry is not a pair");
    entries.emplace_back(pair.items()[0].text(), pair.items()[1]);
  }
  return entries;
}

// The name in the file of the tensor that this value stands for; null if it is something else.
const std::string* stored_name(const Json& value) {
  if (!value.is_object() || value.members().size() != 1) return nullptr;
  const auto& [tag, content] = value.members()[0];
  if (tag == "$array") return stored_name(content);
  return tag == "$tensor" || tag == "$complex" ? &content.text() : nullptr;
}

Tensor read_tensor(const TensorReader& file, const TensorInfo& info) {
  const auto memory = std::make_shared<Buffer<std::byte>>(info.bytes());
  const std::span bytes(memory->data(), info.bytes());
  file.read(info, 0, chars_of(bytes));
  return {dtype_named(info.dtype), info.shape, bytes, memory};
}

}  // namespace

void write_model_file(CheckpointWriter& writer, const Tensors& tensors) {
  std::vector<std::pair<TensorInfo, const Tensor*>> stored;
  std::set<std::string> taken = {"", "__metadata__", kDocument};
  Json::Object entries;
  for (const auto& [name, tensor] : tensors) {
    TensorInfo& info = stored.emplace_back(describe(name, tensor), &tensor).first;
    while (!taken.insert(info.name).second) info.name += '#';
    entries.emplace_back(name, Json::Object{{"$tensor", info.name}});
  }
  // The widest come first, so that all are aligned.
  std::ranges::stable_sort(stored, std::greater(),
                           [](const auto& item) { return dtype_bytes(item.second->dtype); });
  const std::string document = document_of(std::move(entries)).dump();
  std::vector<TensorInfo> infos;
  infos.reserve(stored.size() + 1);
  for (const auto& item : stored) infos.push_back(item.first);
  infos.push_back({kDocument, "U8", {document.size()}});

  writer.begin_file("model", infos);
  for (const auto& [info, tensor] : stored)
    writer.append({reinterpret_cast<const char*>(tensor->bytes.data()), tensor->bytes.size()});
  writer.append(document);
  writer.end_file();
}

ModelContents read_model_file(const TensorReader& file) {
  // Each is read once, however often the document names it.
  Tensors stored;
  for (const TensorInfo& info : file.tensors()) stored.emplace(info.name, read_tensor(file, info));
  const auto find = [&](const std::string& name) -> const Tensor& {
    if (!stored.contains(name)) throw Malformed("it lacks the tensor \"" + name + '"');
    return stored.at(name);
  };
  ModelContents contents;
  try {
    const std::span<const std::byte> text = find(kDocument).bytes;
    const Json document = Json::parse({reinterpret_cast<const char*>(text.data()), text.size()});
    for (const auto& [name, value] : entries_of(document)) {
      if (const std::string* tensor = stored_name(value)) {
        contents.tensors[name] = find(*tensor);
      } else {
        contents.others.push_back(name);
      }
    }
  } catch (const Malformed& error) {
    file.refuse(std::string("is not valid: ") + error.what());
  }
  return contents;
}

}  // namespace keyrow::checkpoint
