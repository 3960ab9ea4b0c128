// Failing disks, power cuts and damaged files.
#include "../fuzz/mutation.h"
#include "../fuzz/parsers.h"
#include "checkpoint/names.h"
#include "checkpoint_support.h"

namespace keyrow::test {
namespace {

std::shared_ptr<FakeDisk> disk_with_chain(Trainee& model) {
  Random random(1);
  auto disk = std::make_shared<FakeDisk>();
  disk->put("notes.txt", "mine");
  disk->put("0123456789abcdef01234567-0.safetensors", "mine too");
  for (int link = 0; link < 2; ++link) {
    model.train(random, 8);
    model.save(disk, true);
  }
  return disk;
}

// The disk fails once, or for good as when the process dies. Then the power may go as well.
TEST(CheckpointFaults, ASaveThatFailsAtAnyOperationLeavesAWholeCheckpoint) {
  Random cuts(2);
  for (const bool incremental : {false, true}) {
    for (const std::size_t failures : {1, 1000}) {
      std::array<int, 2> outcomes = {};
      for (std::size_t n = 0;; ++n) {
        Trainee model;
        const auto disk = disk_with_chain(model);
        const auto before = model.contents();
        Random random(3);
        model.train(random, 3);
        const auto after = model.contents();
        const std::size_t failing = disk->fails_from = disk->operations + n;
        disk->fails_until = failing + failures;
        const bool saved = message_of<std::system_error>([&] { model.save(disk, incremental); }) ==
                           "nothing was thrown";
        const bool was_reached = disk->operations > failing;
        disk->heal();
        for (const auto& view : {disk, disk->after_power_cut(cuts), disk->after_power_cut(cuts)}) {
          const auto found = contents_on(view);
          ASSERT_TRUE(found == after || (!saved && found == before)) << "operation " << n;
          ++outcomes[found == after ? 1 : 0];
        }

        model.train(random);
        model.save(disk, incremental);
        ASSERT_EQ(contents_on(disk), model.contents());
        ASSERT_EQ(disk->list().size(), checkpoint::Loader(disk).manifest().all_files().size() + 3);
        ASSERT_EQ(disk->contents("notes.txt"), "mine");
        if (!was_reached) break;
      }
      EXPECT_GT(outcomes[0], 100);
      EXPECT_GT(outcomes[1], 6);
    }
  }
}

TEST(CheckpointFaults, ALoadThatFailsChangesNothingOrLocksTheTables) {
  Trainee saved;
  const auto disk = disk_with_chain(saved);
  std::array<int, 2> outcomes = {};
  for (std::size_t n = 0;; ++n) {
    Trainee model(5);
    Random random(4);
    model.train(random, 3);
    const auto before = model.contents();
    disk->fails_from = disk->operations + n;
    const std::string error = message_of<std::system_error>([&] { model.load(disk); });
    disk->heal();
    if (error == "nothing was thrown") break;
    const bool locked =
        message_of<std::logic_error>([&] { model.tables[0].keys(); }).ends_with("failed halfway");
    ++outcomes[locked ? 1 : 0];
    if (!locked) {
      ASSERT_EQ(model.contents(), before);
      continue;
    }
    EXPECT_THROW(Rows(model.tables[2], {1}), std::logic_error);
    EXPECT_THROW(model.optimizer.step(), std::logic_error);
    EXPECT_THROW(model.save(disk), std::logic_error);
    model.load(disk);
    ASSERT_EQ(model.contents(), saved.contents());
  }
  EXPECT_GT(outcomes[0], 30);
  EXPECT_GT(outcomes[1], 30);
}

void expect_any_damage_to_be_refused(const std::shared_ptr<FakeDisk>& disk, Trainee& model) {
  Random random(5);
  const auto before = model.contents();
  for (const std::string& name : disk->list()) {
    const std::string whole = disk->contents(name);
    if (whole.starts_with("mine")) continue;
    const auto expect_refusal = [&](const std::string& bytes) {
      disk->put(name, bytes);
      ASSERT_TRUE(message_of([&] { model.load(disk); }).starts_with("[load] disk/" + name + " "));
    };
    for (std::size_t at = 0; at < whole.size(); at += at < 120 ? 1 : 1 + random() % 16) {
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << random() % 8);
      expect_refusal(flipped);
      if (at % 4 == 0) expect_refusal(whole.substr(0, at));
    }
    expect_refusal(whole + " ");
    disk->put(name, whole);
    ASSERT_EQ(model.contents(), before) << name;
  }
}

TEST(CheckpointFaults, AnyFlippedOrCutByteIsRefusedByTheFilesName) {
  Trainee saved;
  Trainee model(5);
  Random random(5);
  model.train(random, 3);
  expect_any_damage_to_be_refused(disk_with_chain(saved), model);
}

// Their replacements are filled before the files are verified.
TEST(CheckpointFaults, EmptyTablesRefuseTheSameAndStayEmpty) {
  Trainee saved;
  Random random(6);
  saved.train(random, 8);
  const auto disk = std::make_shared<FakeDisk>();
  saved.save(disk);
  Trainee model(5);
  expect_any_damage_to_be_refused(disk, model);
  model.load(disk);
  EXPECT_EQ(model.contents(), saved.contents());
}

TEST(CheckpointFaults, AnIncrementOverAnyDamagedFileLoads) {
  for (std::size_t n = 0;; ++n) {
    Trainee model;
    const auto disk = disk_with_chain(model);
    const checkpoint::Loader loader(disk);
    const auto files = loader.manifest().all_files();
    if (n == files.size()) break;
    std::string bytes = disk->contents(files[n]->name);
    bytes.back() = static_cast<char>(~bytes.back());
    disk->put(files[n]->name, bytes);
    model.save(disk, true);
    ASSERT_EQ(contents_on(disk), model.contents()) << n;
  }
}

// Checksums are put right, as the fuzzer does, so that the changes reach the parsers and the
// tables.
TEST(CheckpointFaults, MutatedManifestsAndHeadersAreRefusedOrSound) {
  Trainee saved;
  const auto disk = disk_with_chain(saved);
  const std::string manifest = disk->contents(checkpoint::kManifestName);
  const std::string header =
      disk->contents(checkpoint::Loader(disk).manifest().tables[1].parts[0].file.name);
  Random random(6);
  std::array<int, 2> outcomes = {};
  for (int round = 0; round < 3000; ++round) {
    const bool of_manifest = round % 2 == 0;
    const std::string text = fuzz::mutated(of_manifest ? manifest.substr(manifest.find('\n') + 1)
                                                       : header.substr(8, header.find("}}") - 6),
                                           random);
    fuzz::parse_all_ways(text);
    if (!of_manifest) continue;
    disk->put(checkpoint::kManifestName, checkpoint::seal(text));
    ++outcomes[message_of([&] { contents_on(disk); }) == "nothing was thrown" ? 1 : 0];
  }
  EXPECT_GT(outcomes[0], 1000);
  EXPECT_GT(outcomes[1], 20);
}

}  // namespace
}  // namespace keyrow::test
