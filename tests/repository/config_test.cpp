#include "repository/config/image_config_file.h"
#include "repository/config/model_config.h"
#include "repository/config/text_file.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

using namespace std::string_literals;

TEST(Labels, AreTheSameHoweverTheFileWasSaved) {
  const TemporaryFolder folder;
  for (const std::string& saved : {"caté\n\ndog\n"s, "caté\r\n\r\ndog"s,
                                   "\xef\xbb\xbf caté \r\rdog\r\r\r"s, "caté\n\ndog\n\n \n"s,
                                   "\xff\xfe"
                                   "c\0a\0t\0\xe9\0\r\0\n\0\n\0d\0o\0g\0"s}) {
    EXPECT_EQ(read_labels(folder.write("labels.txt", saved)),
              (std::vector<std::string>{"caté", "", "dog"}));
  }
}

TEST(Labels, InAnyOtherEncodingAreRefused) {
  const TemporaryFolder folder;
  // Latin-1, GBK, UTF-16 without its mark, half a UTF-16 character, and UTF-32.
  for (const std::string& saved : {"caf\xe9\n"s, "\xc3\xa8\n\xb9\xb7\n"s, "c\0a\0t\0"s,
                                   "\xff\xfex\0y"s, "\xff\xfe\0\0x\0\0\0"s}) {
    EXPECT_TRUE(fails_with([&] { read_labels(folder.write("labels.txt", saved)); },
                           {"labels.txt", "UTF-8", "iconv"}));
  }
}

TEST(Configs, AreTheSameHoweverTheFileWasSaved) {
  const TemporaryFolder folder;
  for (const std::string start : {"", "\xef\xbb\xbf"}) {
    for (const std::string end : {"\n", "\r\n", "\r"}) {
      const auto saved = [&](const std::string& first, const std::string& second) {
        return folder.write("file",
                            text("{0}# café{1}{2}{1}{3}{1}{1} {1}", start, end, first, second));
      };
      const ModelConfig model = read_model_config(saved(R"(name: "modèle")", "max_batch_size: 4"));
      EXPECT_EQ(model.name, "modèle");
      EXPECT_EQ(model.max_batch_size, 4);
      EXPECT_EQ(read_image_config(saved("preprocess {", "mean: [0.5] }")).preprocess.mean,
                std::vector{0.5F});
    }
  }
}

TEST(ImageConfigs, NameTheLineOrTheFieldThatIsWrong) {
  const TemporaryFolder folder;
  const auto is_refused = [&](const std::string& content, const std::vector<std::string>& phrases) {
    return fails_with([&] { read_image_config(folder.write("image.pbtxt", content)); }, phrases);
  };
  EXPECT_TRUE(is_refused("preprocess {\n  maen: [1]\n}", {"image.pbtxt", "line 2", "maen"}));
  EXPECT_TRUE(is_refused("preprocess { filter: LANCZOS }", {"LANCZOS"}));
  EXPECT_TRUE(is_refused("preprocess { filter: 7 }", {"filter"}));
  EXPECT_TRUE(is_refused("preprocess { std: [0] }", {"std"}));
  EXPECT_TRUE(is_refused("preprocess { resize { height: 4 } }", {"resize.width"}));
  EXPECT_TRUE(is_refused("preprocess { resize_shorter_side: 4 resize { height: 4 width: 4 } }",
                         {"resize_shorter_side"}));
  EXPECT_TRUE(is_refused("postprocess { threshold: 0.5 argmax: true }", {"threshold and argmax"}));
  EXPECT_TRUE(is_refused("pad_to_multiple: 0", {"pad_to_multiple"}));
}

TEST(ModelConfigs, NoteFieldsWithoutEffectAndRefuseUnknownOnes) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& content) {
    return read_model_config(folder.write("config.pbtxt", content));
  };
  const ModelConfig config = read(R"(
    platform: "onnxruntime_onnx" max_batch_size: 8
    instance_group [ { count: 2 kind: KIND_GPU gpus: [0, 1] } ]
    dynamic_batching { preferred_batch_size: [4, 8] default_queue_policy { max_queue_size: 3 } }
    parameters { key: "execution_mode" value: { string_value: "0" } }
    model_warmup [ { name: "a" inputs [ { key: "x" value { dims: [1] zero_data: true } } ] } ])");
  EXPECT_EQ(config.max_batch_size, 8);
  EXPECT_EQ(config.without_effect, std::set<std::string>{"instance_group"});
  EXPECT_EQ(config.parameters.at("execution_mode"), "0");
  EXPECT_EQ(config.scheduling.preferred_batches, (std::set<int64_t>{4, 8}));
  EXPECT_EQ(config.scheduling.max_queue_size, 3);
  EXPECT_EQ(config.warm_up.at(0).dims.at("x"), Shape{1});
  EXPECT_TRUE(
      fails_with([&] { read("max_batch_size: 2 dynamic_batching { preferred_batch_size: 4 }"); },
                 {"preferred_batch_size"}));
  EXPECT_TRUE(fails_with([&] { read("dynamic_batching { priority_levels: 2 }"); },
                         {"default_priority_level"}));
  EXPECT_TRUE(fails_with([&] { read("\n\nmax_batch: 8"); }, {"line 3", "max_batch"}));
  EXPECT_TRUE(fails_with([&] { read(R"(backend: "pytorch")"); }, {"pytorch"}));
  EXPECT_TRUE(fails_with([&] { read(R"(ensemble_scheduling { step [ { model_name: "a" } ] })"); },
                         {"ensembles"}));
}

}  // namespace
}  // namespace convserve::test
