// Dense tensors in a checkpoint.
#include <array>
#include <cstring>
#include <fstream>
#include <iterator>

#include "checkpoint_support.h"

namespace keyrow::test {
namespace {

using checkpoint::load_from;
using checkpoint::save_to;

constexpr LoadOptions kOnlyTensors = {.strict = false, .with_tensors = true};

auto comparable(const Tensors& tensors) {
  std::map<std::string, std::tuple<DType, std::vector<std::uint64_t>, std::vector<std::byte>>> all;
  for (const auto& [name, t] : tensors)
    all[name] = {t.dtype, t.shape, {t.bytes.begin(), t.bytes.end()}};
  return all;
}

std::string model_file_in(const std::filesystem::path& path) {
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    if (!entry.path().string().ends_with("-model.safetensors")) continue;
    std::ifstream file(entry.path(), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }
  return "";
}

// A checkpoint whose `model` file has this document, and a tensor "w" of two floats.
std::shared_ptr<FakeDisk> disk_with_document(const std::string& document) {
  auto disk = std::make_shared<FakeDisk>();
  checkpoint::Saver saver(disk);
  saver.begin_file("model", {{"w", "F32", {1, 2}}, {"__json__", "U8", {document.size()}}});
  saver.append(std::string(8, '\0') + document);
  saver.end_file();
  saver.commit();
  return disk;
}

TEST(CheckpointTensors, ComeBackWithEveryDtypeShapeAndName) {
  Random random(1);
  const Floats noise = random_floats(random, 12);
  const std::array widths = {1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8, 8, 8};
  Tensors tensors;
  for (std::size_t d = 0; d < widths.size(); ++d) {
    tensors["t" + std::to_string(d)] = {
        static_cast<DType>(d), {3, 1}, std::as_bytes(std::span(noise)).first(3UL * widths[d])};
  }
  tensors["scalar"] = tensor_of(std::span(noise).first(1), {});
  tensors["empty"] = tensor_of(std::span(noise).first(0), {4, 0});
  const auto disk = std::make_shared<FakeDisk>();
  const Trainee model;
  std::size_t n = 0;
  for (const char* name : {"", "#", "__json__", "__metadata__", "é\n\"", "$dict", "$tensor"}) {
    tensors[name] = tensor_of(std::span(noise).subspan(++n, 2), {2});
    save_to(disk, model.entries(), {.incremental = true, .tensors = tensors});
    const LoadResult result = load_from(disk, model.entries(), {.with_tensors = true});
    ASSERT_EQ(comparable(result.tensors), comparable(tensors)) << name;
    EXPECT_EQ(result.tensors.at(name).values<float>()[1], noise[n + 1]);
    EXPECT_THROW(result.tensors.at(name).values<std::int32_t>(), std::invalid_argument);
  }
  EXPECT_TRUE(load_from(disk, model.entries(), {}).tensors.empty());
}

TEST(CheckpointTensors, ARefusedSaveLeavesTheOldOnes) {
  const Floats values = {1, 2, 3};
  const Tensors good = {{"w", tensor_of(values, {3})}};
  const auto disk = std::make_shared<FakeDisk>();
  save_to(disk, {}, {.tensors = good});
  const auto saving = [&](const char* name, std::uint64_t rows) {
    return message_of([&] {
      save_to(disk, {}, {.tensors = Tensors{{name, tensor_of(values, {rows, 3})}}});
    });
  };
  EXPECT_EQ(saving("w", 2), "[save] tensor 'w' has 12 bytes, and its shape and dtype need 24");
  EXPECT_EQ(saving("w", ~0UL), "[save] tensor 'w': a tensor's shape is too large");
  EXPECT_NE(saving("\xff", 1).find("not UTF-8"), std::string::npos);
  EXPECT_THROW(save_to(disk, {}, {.incremental = true}), std::invalid_argument);
  EXPECT_EQ(comparable(load_from(disk, {}, kOnlyTensors).tensors), comparable(good));
}

TEST(CheckpointTensors, OtherDenseStateIsReportedAndABadDocumentRefused) {
  const auto disk = disk_with_document(R"({"c": {"$complex": "w"}, "n": 3, "d": {"x": 1},
                                           "a": {"$array": {"$tensor": "w"}}})");
  const LoadResult result = load_from(disk, {}, kOnlyTensors);
  EXPECT_EQ(result.tensors.size(), 2);
  EXPECT_EQ(result.tensors.at("c").shape, (std::vector<std::uint64_t>{1, 2}));
  EXPECT_EQ(result.unexpected, (std::vector<std::string>{"n", "d"}));
  EXPECT_THROW(load_from(disk, {}, {.with_tensors = true}), std::invalid_argument);
  for (const char* bad : {"[]", "{", R"({"w": {"$tensor": "v"}})", R"({"$dict": [["w"]]})"}) {
    const std::string message =
        message_of([&] { load_from(disk_with_document(bad), {}, kOnlyTensors); });
    EXPECT_NE(message.find("-model.safetensors is not valid"), std::string::npos) << message;
  }
}

// Python wrote these files. Their layout is read here without the engine: the tensors lie in the
// order of the state_dict, the widest first.
TEST(CheckpointTensors, AreThoseThatPythonSaved) {
  const std::filesystem::path fixtures = KEYROW_FIXTURES;
  const std::map<std::string, std::vector<std::string>> orders = {
      {"checkpoint-v1",
       {"norm.num_batches_tracked", "norm.weight", "norm.bias", "norm.running_mean",
        "norm.running_var", "top.weight", "top.bias", "last.weight", "last.bias"}},
      {"release-370e650/mixed-checkpoint",
       {"scale", "norm.weight", "norm.bias", "output.weight", "output.bias"}}};
  for (const auto& [folder, names] : orders) {
    const std::string file = model_file_in(fixtures / folder);
    std::uint64_t at = 0;
    std::memcpy(&at, file.data(), 8);
    at += 8;
    const Tensors tensors = load(fixtures / folder, {}, kOnlyTensors).tensors;
    ASSERT_EQ(tensors.size(), names.size());
    for (const std::string& name : names) {
      const std::span<const std::byte> bytes = tensors.at(name).bytes;
      EXPECT_EQ(std::memcmp(bytes.data(), file.data() + at, bytes.size()), 0) << name;
      at += bytes.size();
    }
    EXPECT_EQ(file[at], '{');  // The document follows.
    EXPECT_EQ(tensors.at("norm.weight").dtype, DType::kFloat32);
  }
}

// The layout of docs/checkpoint-format.md, which is what kr.save writes.
TEST(CheckpointTensors, AreWrittenAsPythonWouldWriteThem) {
  const auto disk = std::make_shared<FakeDisk>();
  const std::array<float, 2> weight = {1, -2};
  const std::array<std::int64_t, 1> count = {5};
  save_to(disk, {},
          {.tensors = Tensors{{"a.w", tensor_of(weight, {1, 2})}, {"n", tensor_of(count, {})}}});
  const std::string file =
      disk->contents(checkpoint::Loader(disk).manifest().files.at("model").name);
  EXPECT_TRUE(file.substr(8).starts_with(
      R"({"n": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]}, )"
      R"("a.w": {"dtype": "F32", "shape": [1, 2], "data_offsets": [8, 16]}, )"
      R"("__json__": {"dtype": "U8", "shape": [50], "data_offsets": [16, 66]}})"))
      << file;
  EXPECT_TRUE(file.ends_with(std::string("\5\0\0\0\0\0\0\0\0\0\x80\x3f\0\0\0\xc0", 16) +
                             R"({"a.w": {"$tensor": "a.w"}, "n": {"$tensor": "n"}})"));
}

}  // namespace
}  // namespace keyrow::test
