#include "dist/topology/topology.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

TEST(SwitchesFile, ReadsAsMeantOrNamesTheLine) {
  const Scratch dir;
  const auto above = [&](const char* text) { return SwitchesAbove("n2", dir.Write("list", text)); };
  for (const char* text : {"# hosts\rn1 a.b\rn2 a.c\r", "n1,a.b\nn2,a.c", "\"N2\"\t\"a.c\"",
                           "n2.site a.b\nn2 a.c\nn2 a.c"})
    EXPECT_EQ(above(text).value_or("refused"), "a.c") << text;
  EXPECT_TRUE(Refused(above("n2 a.b\r\nn2 a.c"), {"list:2", "other switches"}));
  EXPECT_TRUE(Refused(above("n1 a.c\nn2 a.c\u00A0"), {"list:2", "ASCII"}));
}

}  // namespace
}  // namespace lockstep::test
