// Loads a table that was trained in Python, and serves pooled lookups from several threads.
//
//   serve CHECKPOINT TABLE ID...
//
// Each of four threads prints the mean of the ids' rows. An id is any text, as in a click log.
#include <keyrow/checkpoint.h>
#include <keyrow/lookup.h>
#include <keyrow/runtime.h>
#include <keyrow/text.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <vector>

namespace {

keyrow::Table load_table(const char* path, const std::string& name) {
  for (const keyrow::SavedTable& saved : keyrow::saved_tables(path)) {
    if (saved.options.name != name) continue;
    const std::vector<keyrow::CheckpointTable> wanted = {
        {.table = keyrow::Table(saved.options), .module = saved.module}};
    keyrow::load(path, wanted, {.strict = false});
    return wanted[0].table;
  }
  throw std::invalid_argument("there is no table " + name);
}

// Lookups that do not insert run at the same time.
std::vector<float> answer(const keyrow::Table& table, const std::vector<keyrow::Key>& keys) {
  keyrow::set_num_threads(1);  // Each request keeps to its own thread.
  const std::vector<keyrow::Feature> features = {
      {.table = table, .pooling = keyrow::Pooling::kMean}};
  std::vector<float> mean(table.dim());
  keyrow::lookup(features,
                 {.keys = keys, .bags = {}, .format = keyrow::BagFormat::kUniform, .samples = 1},
                 {mean.data(), 1, mean.size()}, keyrow::LookupMode::kFind);
  return mean;
}

}  // namespace

int main(int count, char** words) try {
  if (count < 4) throw std::invalid_argument("usage: serve CHECKPOINT TABLE ID...");
  const keyrow::Table table = load_table(words[1], words[2]);
  std::vector<keyrow::Key> keys(count - 3);
  std::transform(words + 3, words + count, keys.begin(), keyrow::hash_key);

  std::vector<std::future<std::vector<float>>> requests(4);
  for (auto& request : requests) request = std::async(std::launch::async, answer, table, keys);
  std::cout.precision(9);
  for (auto& request : requests) {
    for (const float value : request.get()) std::cout << value << ' ';
    std::cout << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
