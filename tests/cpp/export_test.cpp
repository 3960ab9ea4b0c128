// Exports against a plain model: what they hold, what they write, and how their rows are read.
#include <cmath>
#include <limits>
#include <numeric>

#include "export_support.h"
#include "keyrow/frontend/memory.h"

namespace keyrow::test {
namespace {

using serve::RowFormat;
constexpr std::array kRowFormats = {RowFormat::kFloat32, RowFormat::kFloat16, RowFormat::kInt8,
                                    RowFormat::kInt4};

// Every way to find a key agrees with the model, for keys that it has and has not.
void expect_same_searches(const serve::ExportedTable& table, const RowMap& rows, Key range) {
  Keys keys;
  for (Key key = -4; key < range; ++key) keys.push_back(key);
  const std::size_t dim = table.dim();
  Floats expected;
  for (const Key key : keys)
    std::ranges::copy(rows.contains(key) ? rows.at(key) : Floats(dim),
                      std::back_inserter(expected));
  std::array<bool, 512> found = {};
  std::array<bool, 512> contained = {};
  Floats batch(expected.size(), -7);
  Floats single(expected.size(), -7);
  std::vector<serve::RowRequest> requests;
  for (std::size_t i = 0; i < keys.size(); ++i)
    requests.push_back({&table, keys[i], &single[i * dim]});

  EXPECT_EQ(table.lookup(keys, {batch.data(), keys.size(), dim}, {found.data(), keys.size()}),
            keys.size() - rows.size());
  table.contains(keys, {contained.data(), keys.size()});
  serve::read_rows(requests);
  EXPECT_EQ(table.size(), rows.size());
  EXPECT_EQ(batch, expected);
  EXPECT_EQ(single, expected);
  EXPECT_EQ(found, contained);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    ASSERT_EQ(found[i], rows.contains(keys[i]));
    ASSERT_EQ(requests[i].found, found[i]);
  }
}

TEST(Exports, RandomChangesMatchAPlainModel) {
  Random random(1);
  FakeDisk disk;
  PlainModel model;
  std::size_t most_segments = 0;
  ExportContents before;
  for (int round = 0; round < 400; ++round) {
    for (PlainTable& table : model.tables) {
      if (random() % 60 == 0) table = {{table.spec.name, table.spec.dim % 5 + 1}};
      table.change(random, random() % 25 == 0 ? 900 : random() % 3 * (random() % 8), 400);
    }
    if (random() % 9 == 0) model.weights = random_floats(random, random() % 40);
    if (random() % 9 == 0) model.metadata = "[" + std::to_string(round) + "]";
    if (random() % 20 == 0) model.tables.push_back({{"t" + std::to_string(round), 2}});
    if (model.tables.size() > 3) model.tables.erase(model.tables.begin() + random() % 3);

    const serve::ExportResult result = model.write(disk);
    const auto version = export_on(disk);
    ASSERT_EQ(contents_of(*version), model.contents());
    EXPECT_EQ(result.bytes_written == 0, model.contents() == before);
    before = model.contents();
    std::size_t bytes = 0;
    for (const std::string& name : disk.list()) bytes += disk.contents(name).size();
    EXPECT_EQ(std::tie(result.id, result.bytes, bytes),
              std::tuple(version->id(), version->bytes(), version->bytes()));
    for (const PlainTable& table : model.tables) {
      expect_same_searches(version->table(table.spec.name), table.rows, 400);
      most_segments = std::max(most_segments, version->table(table.spec.name).segments().size());
    }
  }
  EXPECT_EQ(most_segments, serve::kMaxSegments);
}

TEST(Exports, SmallChangesWriteLittleAndTheSizeStaysLevel) {
  Random random(2);
  FakeDisk disk;
  PlainModel model = {{{{"a", 16}}}};
  RowMap& rows = model.tables[0].rows;
  for (Key key = 0; key < 5000; ++key) rows[key] = random_floats(random, 16);
  const std::uint64_t whole = model.write(disk).bytes;
  std::uint64_t written = 0;
  for (Key round = 0; round < 80; ++round) {
    for (Key key = 50 * round; key < 50 * round + 25; ++key) {
      rows.erase(key);
      rows[key + 5000] = rows[key + 25] = random_floats(random, 16);
    }
    const serve::ExportResult result = model.write(disk);
    written += result.bytes_written;
    EXPECT_LT(result.bytes, whole * 1.55);
  }
  EXPECT_LT(written, 80 * whole / 12);
}

TEST(Exports, RegularAndExtremeKeysAreAllFound) {
  for (const int shift : {0, 20, 47}) {
    Keys keys = {std::numeric_limits<Key>::min(), std::numeric_limits<Key>::max()};
    for (Key i = -20'000; i < 20'000; ++i) keys.push_back(i * (Key{1} << shift));
    Floats rows(keys.size());
    std::iota(rows.begin(), rows.end(), 1);
    FakeDisk disk;
    const std::array sources = {serve::source_of({"a", 1}, keys, {rows.data(), keys.size(), 1})};
    EXPECT_LT(serve::write_export_to(disk, sources, {}, "{}").bytes, keys.size() * 13.2);
    EXPECT_EQ(exported_rows(export_on(disk)->table("a"), keys), rows);
  }
}

// The most by which a format may change a value of a row in (-1, 1).
float largest_error(RowFormat format) {
  return std::array{0.0F, 0x1p-12F, 1.001F / 255, 1.01F / 15}[static_cast<int>(format)];
}

TEST(Exports, EveryFormatAndWidthIsReadAndPooled) {
  Random random(3);
  PlainModel model = {{}};
  for (const RowFormat format : kRowFormats) {
    for (const std::size_t dim : {1, 2, 3, 4, 7, 8, 13, 16, 22, 32, 45, 64, 127, 128, 301}) {
      PlainTable table = {{std::to_string(model.tables.size()), dim, format, 5}};
      table.spec.exact_columns = std::min(dim, random() % 2 * (random() % 4));
      for (Key key = 0; key < 30; ++key) table.rows[key] = random_floats(random, dim);
      model.tables.push_back(table);
    }
  }
  FakeDisk disk;
  model.write(disk);
  const auto version = export_on(disk);

  // Two inputs: bags of any length, and bags of one key.
  constexpr std::size_t kSamples = 70;
  std::vector<std::int32_t> offsets = {0};
  for (std::size_t bag = 0; bag < 2 * kSamples; ++bag)
    offsets.push_back(offsets.back() + static_cast<int>(bag < kSamples ? random() % 40 : 1));
  std::vector<std::int32_t> keys(offsets.back());
  for (auto& key : keys) key = static_cast<int>(random() % 34);
  const Floats weights = random_floats(random, keys.size());

  for (const PlainTable& plain : model.tables) {
    SCOPED_TRACE(plain.spec.name);
    const serve::ExportedTable& table = version->table(plain.spec.name);
    const std::size_t dim = table.dim();
    RowMap stored;
    for (Key key = 0; key < 34; ++key) {
      stored[key] = exported_rows(table, {key});
      const bool has_row = key < 30 && key != 5;
      for (std::size_t c = 0; c < dim; ++c) {
        const bool is_exact = !has_row || c < plain.spec.exact_columns;
        ASSERT_NEAR(stored[key][c], has_row ? plain.rows.at(key)[c] : 0,
                    is_exact ? 0 : largest_error(plain.spec.format));
      }
    }

    const bool weighted = random() % 2 == 0;
    const std::vector<serve::ExportedFeature> features = {
        {&table, 0, Pooling::kMean}, {&table, 1, Pooling::kMean}, {&table, 0, Pooling::kSum}};
    JaggedBatch batch = {.keys = keys, .bags = offsets, .inputs = 2, .samples = kSamples};
    if (weighted) batch.weights = weights;
    Floats output(kSamples * 3 * dim, -7);
    std::array<std::size_t, 3> misses = {9, 9, 9};
    serve::lookup(features, batch, {output.data(), kSamples, 3 * dim}, misses);
    for (std::size_t f = 0; f < 3; ++f) {
      std::size_t unknown = 0;
      for (std::size_t s = 0; s < kSamples; ++s) {
        const std::size_t bag = features[f].input * kSamples + s;
        Floats sums(dim);
        float count = 0;
        for (int i = offsets[bag]; i < offsets[bag + 1]; ++i) {
          count += keys[i] != 5 ? 1 : 0;
          unknown += keys[i] >= 30 ? 1 : 0;
          for (std::size_t c = 0; c < dim; ++c)
            sums[c] += stored[keys[i]][c] * (weighted ? weights[i] : 1);
        }
        const float factor = f < 2 && count > 0 ? 1 / count : 1;
        for (std::size_t c = 0; c < dim; ++c)
          ASSERT_EQ(output[(3 * s + f) * dim + c], sums[c] * factor);
      }
      EXPECT_EQ(misses[f], unknown);
    }
  }
}

// Such an output is written past the cache, by several threads.
TEST(Exports, ALargeBatchGivesTheRowsOfSmallOnes) {
  Random random(4);
  const ThreadCount threads(3);
  for (const std::size_t exact : {0, 3, 16}) {
    PlainModel model = {{{{"a", 112, RowFormat::kInt8, {}, Pooling::kSum, exact}}}};
    model.tables[0].change(random, 900, 300);
    FakeDisk disk;
    model.write(disk);
    const auto version = export_on(disk);
    Keys keys(12'500);
    for (Key& key : keys) key = static_cast<Key>(random() % 300);
    const Block output(keys.size(), 112 * sizeof(float));
    auto* const values = static_cast<float*>(output.data());
    serve::lookup(std::array{serve::ExportedFeature{&version->table("a")}},
                  {.keys = keys, .bags = {}, .format = BagFormat::kUniform, .samples = keys.size()},
                  {values, keys.size(), 112});
    EXPECT_TRUE(Floats(values, values + keys.size() * 112) ==
                exported_rows(version->table("a"), keys));
  }
}

TEST(Exports, AnEngineTableOnAnyDeviceIsASource) {
  const Table table = table_of({.name = "t", .dim = 5, .dtype = RowType::kBFloat16});
  const Keys keys = {-9, 0, 4};
  const Rows rows(table, keys);
  FakeDisk disk;
  serve::write_export_to(disk, std::array{serve::source_of(table)}, {}, "{}");
  EXPECT_EQ(exported_rows(export_on(disk)->table("t"), keys), rows.values);
}

TEST(Exports, WhatCannotBeStoredIsRefusedAndChangesNothing) {
  FakeDisk disk;
  const PlainModel good = {{{{"a", 2}, {{1, {1, 2}}}}}};
  good.write(disk);
  const auto names = disk.list();
  const auto refusal = [&](const serve::TableSpec& spec, const Keys& keys, Floats rows) {
    rows.resize(keys.size() * spec.dim);
    const std::array sources = {good.tables[0].source(),
                                serve::source_of(spec, keys, {rows.data(), keys.size(), spec.dim})};
    std::string message = message_of([&] { serve::write_export_to(disk, sources, {}, "{}"); });
    EXPECT_EQ(disk.list(), names);
    return message;
  };
  const auto expect_part = [](const std::string& message, const char* part) {
    EXPECT_NE(message.find(part), std::string::npos) << message;
  };
  for (const RowFormat format : kRowFormats)
    expect_part(refusal({"b", 2, format}, {7}, {0, NAN}), "key 7 in table 'b' is not finite");
  expect_part(refusal({"b", 2, RowFormat::kFloat16}, {7}, {65'520}), "too large for float16");
  expect_part(refusal({"b", 2, RowFormat::kInt8}, {7}, {3e38, -3e38}), "too large for int8");
  expect_part(refusal({"b", 2, RowFormat::kInt4}, {7}, {-7e4}), "too large for int4");
  expect_part(refusal({"b", 2, RowFormat::kInt4}, {7}, {1e6}), "too large for int4");
  expect_part(refusal({"b", 1}, {7, 3, 7}, {}), "the key 7 twice");
  expect_part(refusal({"a", 1}, {7}, {}), "two tables are named 'a'");
  expect_part(refusal({"b", 65'537}, {}, {}), "must be 1 to 65536");
  expect_part(refusal({"\xff", 1}, {7}, {}), "not a valid manifest");
  EXPECT_EQ(contents_of(*export_on(disk)), good.contents());
}

}  // namespace
}  // namespace keyrow::test
