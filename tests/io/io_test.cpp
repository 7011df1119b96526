#include <gtest/gtest.h>

#include <filesystem>

#include "nnferry/graph/error.h"
#include "nnferry/graph/views.h"
#include "nnferry/io/file.h"
#include "nnferry/io/staging.h"
#include "nnferry/io/stream.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;

class Io : public testing::Test {
 protected:
  /// A staging folder removes itself, which makes it a temporary one.
  [[nodiscard]] fs::path path(const std::string& name) const { return scratch_.folder() / name; }

 private:
  Staging scratch_{fs::temp_directory_path() / "test"};
};

TEST_F(Io, StreamsFilesAndViewsLargerThanOnePiece) {
  constexpr std::int64_t kRows = 1031;
  constexpr std::int64_t kColumns = 2203;
  write_file(path("in"), {Tensor::of(iota(kRows * kColumns)).bytes()});
  const Tensor source(DType::Int64, {kRows, kColumns}, file_bytes(path("in")));
  write_file(path("out"), {owned_bytes("12345678"), view::transpose(source, {1, 0}).bytes(), source.bytes()});

  const Ints written = Tensor(DType::Int64, {1 + (2 * source.size())}, file_bytes(path("out"))).ints();
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < source.size(); ++i) {
    if (written[1 + i] != (i % kRows * kColumns) + (i / kRows) || written[1 + source.size() + i] != i) ++wrong;
  }
  EXPECT_EQ(wrong, 0);
}

TEST_F(Io, ASourceThatShrinksIsAnError) {
  write_file(path("in"), {owned_bytes(std::string(1 << 20, 'x'))});
  const Bytes bytes = file_bytes(path("in"));
  fs::resize_file(path("in"), 10);
  EXPECT_THROW(write_file(path("out"), {bytes}), Error);
}

TEST_F(Io, AFailedReplacementPutsTheOldFilesBack) {
  write_file(path("weights"), {owned_bytes("old")});
  Staging staging(path("graph"));
  fs::create_directory(staging.folder() / "missing");
  write_file(staging.folder() / "missing/graph", {owned_bytes("new")});
  write_file(staging.folder() / "weights", {owned_bytes("new")});
  const auto plan = [] { return Staging::Plan{{"missing/graph", "weights"}}; };
  EXPECT_THROW(staging.publish_files(path(""), plan), Error);
  EXPECT_EQ(file_bytes(path("weights"))->read_all(), "old");
}

}  // namespace
}  // namespace nnferry
