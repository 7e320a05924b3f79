#include "server/http/multipart.h"

#include <gtest/gtest.h>

namespace convserve {
namespace {

TEST(FormField, GivesTheSameFileWhereverTheBodyIsCut) {
  const std::string file = "\r\n--a;c\r\r\n--a;\r\n\r\n--a;b-\r\n";
  const std::string body = "hello\r\n--a;B\r\nContent-Type: x\r\n\r\n" + file + "\r\n--a;B--\r\n";
  for (size_t piece = 1; piece <= body.size(); ++piece) {
    std::optional<FormField> field = FormField::of(R"(Multipart/Form-Data; Boundary="a;B"; x=1)");
    if (!field) FAIL();
    std::string taken;
    for (size_t at = 0; at < body.size(); at += piece)
      field->take(body.substr(at, piece), [&](std::string_view bytes) { taken += bytes; });
    field->require_end();
    EXPECT_EQ(taken, file) << piece;
  }
}

}  // namespace
}  // namespace convserve
