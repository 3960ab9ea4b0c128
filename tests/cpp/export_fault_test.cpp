// Exports under failing file calls, power cuts and damaged files.
#include "../fuzz/mutation.h"
#include "../fuzz/parsers.h"
#include "export_support.h"

namespace keyrow::test {
namespace {

// Versions that start an export, add a segment to it, merge segments and compact them.
std::vector<PlainModel> model_history() {
  Random random(5);
  std::vector<PlainModel> history;
  PlainModel model;
  for (const std::size_t changes : {200, 4, 4, 1, 200}) {
    for (PlainTable& table : model.tables) table.change(random, changes, 100);
    model.weights[0] += changes == 4 ? 1 : 0;
    history.push_back(model);
  }
  return history;
}

std::optional<ExportContents> contents_if_any(const FakeDisk& disk) {
  const auto version = export_on(disk);
  return version ? std::optional(contents_of(*version)) : std::nullopt;
}

TEST(ExportFaults, EveryFailedCallLeavesTheOldVersionOrTheNew) {
  Random random(6);
  const std::vector<PlainModel> history = model_history();
  for (std::size_t next = 0; next < history.size(); ++next) {
    const auto before = next > 0 ? std::optional(history[next - 1].contents()) : std::nullopt;
    const ExportContents after = history[next].contents();
    // A failure that lasts is also a kill, since nothing is cleaned up.
    for (const std::size_t lasting : {1, 1000}) {
      bool has_failed = true;
      for (std::size_t call = 0; has_failed; ++call) {
        FakeDisk disk;
        disk.put("notes.keyrow", "mine");
        for (std::size_t v = 0; v < next; ++v) history[v].write(disk);
        disk.fails_from = disk.operations + call;
        disk.fails_until = disk.fails_from + lasting;
        const bool succeeded = message_of<std::system_error>([&] { history[next].write(disk); }) ==
                               "nothing was thrown";
        has_failed = disk.operations > disk.fails_from;
        disk.heal();

        const auto expect_whole = [&](const FakeDisk& left) {
          const auto contents = contents_if_any(left);
          EXPECT_TRUE(contents == after || (!succeeded && contents == before)) << call;
        };
        expect_whole(disk);
        for (int cut = 0; cut < 3; ++cut) expect_whole(*disk.after_power_cut(random));

        // The next export works, and removes what this one has left.
        std::uint64_t bytes =
            history[next].write(disk).bytes + disk.contents("notes.keyrow").size();
        for (const std::string& name : disk.list()) bytes -= disk.contents(name).size();
        EXPECT_EQ(bytes, 0);
        ASSERT_EQ(contents_if_any(*disk.after_power_cut(random)), after);
      }
    }
  }
}

TEST(ExportFaults, DamageToAnyByteIsFoundAndTheNextExportMendsIt) {
  Random random(7);
  const std::vector<PlainModel> history = model_history();
  FakeDisk sound;
  history[0].write(sound);
  history[1].write(sound);
  for (const std::string& name : sound.list()) {
    const std::string bytes = sound.contents(name);
    for (std::size_t at = 0; at < bytes.size();
         at += at + 40 < bytes.size() ? 1 + random() % 9 : 1) {
      const auto disk = sound.after_power_cut(random);
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] ^ 1 << random() % 8);
      disk->put(name, random() % 4 == 0 ? bytes.substr(0, at) : damaged);
      const std::string message = message_of<serve::DamagedExport>([&] { contents_if_any(*disk); });
      ASSERT_NE(message.find(name), std::string::npos) << at << message;
      if (random() % 8 != 0) continue;
      history[1].write(*disk);
      ASSERT_EQ(contents_if_any(*disk), history[1].contents());
    }
  }
}

TEST(ExportFaults, OnlyTheKeysOfABadBlockAreRefused) {
  PlainModel model = {{{{"a", 2}}}, {}};
  for (Key key = 0; key < 30'000; ++key) model.tables[0].rows[key] = {1, static_cast<float>(key)};
  FakeDisk disk;
  const std::string name = model.write(disk).id + "-0.keyrow";
  const std::string bytes = disk.contents(name);
  // Among the records, and among the pilots.
  for (const std::size_t at : {std::size_t{50'000}, bytes.size() - 9000}) {
    std::string damaged = bytes;
    damaged[at] ^= 1;
    disk.put(name, damaged);
    const auto version = export_on(disk);
    int refused = 0;
    for (Key key = 0; key < 30'000; key += 17) {
      Floats row(2);
      std::array request = {serve::RowRequest{&version->table("a"), key, row.data()}};
      try {
        serve::read_rows(request);
        ASSERT_EQ(row, model.tables[0].rows[key]);
      } catch (const serve::DamagedExport&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 10);
    EXPECT_LT(refused, 1700);
    EXPECT_THROW(version->verify(), serve::DamagedExport);
  }
}

// The checksum is put right, so that the changes reach the parser and the lookups.
TEST(ExportFaults, MutatedManifestsAreRefusedOrSound) {
  Random random(8);
  FakeDisk disk;
  const std::vector<PlainModel> history = model_history();
  for (int v = 0; v < 3; ++v) history[v].write(disk);
  const std::string manifest = disk.contents(serve::kExportManifestName);
  std::array<int, 2> outcomes = {};
  for (int round = 0; round < 3000; ++round) {
    const std::string text = fuzz::mutated(manifest.substr(manifest.find('\n') + 1), random);
    fuzz::parse_as_export(text);
    disk.put(serve::kExportManifestName, serve::kExportFormat.seal(text));
    ++outcomes[message_of([&] { contents_if_any(disk); }) == "nothing was thrown" ? 1 : 0];
  }
  EXPECT_GT(outcomes[0], 1000);
  EXPECT_GT(outcomes[1], 20);
}

TEST(ExportFaults, ForgedFilesWithValidChecksumsAreReadWithinBounds) {
  Random random(9);
  for (int round = 0; round < 200; ++round) {
    const serve::TableSpec spec = {"a", 1 + random() % 70, serve::RowFormat(round % 4)};
    FakeDisk disk;
    serve::ExportManifest manifest;
    manifest.tables = {{spec}};
    for (int s = 0; s < 2; ++s) {
      const std::uint64_t keys = 1 + random() % 40;
      std::string payload(serve::segment_payload(spec, keys), '\0');
      for (char& byte : payload) byte = static_cast<char>(random() % 3 == 0 ? random() : 0);
      serve::BlockFileWriter file(disk, checkpoint::new_save_id() + "-0.keyrow",
                                  serve::new_file_seed());
      file.append(payload);
      manifest.tables[0].segments.push_back({file.finish(), keys});
    }
    const serve::MappedExport version(disk, serve::write_export_manifest(manifest));
    Keys keys = version.table("a").keys();
    EXPECT_LE(keys.size(), 84);
    for (int i = 0; i < 50; ++i) keys.push_back(static_cast<Key>(random()));
    const Floats rows = exported_rows(version.table("a"), keys);
    EXPECT_EQ(Floats(rows.end() - 50 * spec.dim, rows.end()), Floats(50 * spec.dim));
  }
}

}  // namespace
}  // namespace keyrow::test
