#include "dist/topology/topology.h"

#include <cstdlib>

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

// Sets a variable of the environment for as long as it lasts.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

std::vector<int> Arranged(std::vector<Place> places, int Place::*field, int ranks_per_node = 0) {
  for (int rank = 0; Place & place : places) place.launched_as = rank++;
  Arrange(places, ranks_per_node);
  std::vector<int> values;
  values.reserve(places.size());
  for (const Place& place : places) values.push_back(place.*field);
  return values;
}

TEST(Topology, RanksOfANodeBecomeNeighbours) {
  const std::vector<Place> round_robin = {{.node = 7}, {.node = 3}, {.node = 7}, {.node = 3}};
  EXPECT_THAT(Arranged(round_robin, &Place::launched_as), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(Arranged(round_robin, &Place::node), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(Arranged(std::vector<Place>(4), &Place::node, 3), ElementsAre(0, 0, 0, 1));
}

TEST(Topology, SoDoThoseOfASwitchAnIslandAndASocket) {
  EXPECT_THAT(Arranged({{.node = 0, .switches = "top.a"},
                        {.node = 1, .switches = "top.b"},
                        {.node = 2, .switches = "top.a"}},
                       &Place::launched_as),
              ElementsAre(0, 2, 1));
  EXPECT_THAT(Arranged({{.nvlink = 0, .near = {0}},
                        {.nvlink = 2},
                        {.nvlink = 0, .near = {1}},
                        {.nvlink = 0, .near = {0}}},
                       &Place::launched_as),
              ElementsAre(0, 3, 2, 1));
}

TEST(Topology, SwitchesComeFromAFileOrFromSlurm) {
  const Scratch dir;
  const std::string file = dir.Write(
      "switches", "\xEF\xBB\xBF# host switches\r\n\r\nn1.site top.a\r\nn2 top.b # new\r\n");
  EXPECT_EQ(Must(SwitchesAbove("n1", file)), "top.a");
  EXPECT_EQ(Must(SwitchesAbove("n2.site", file)), "top.b");
  EXPECT_TRUE(Refused(SwitchesAbove("n3", file), {"switches", "host n3"}));
  EXPECT_TRUE(Refused(SwitchesAbove("n1", dir.Write("bad", "n1 a\nn2\n")), {"bad:2"}));
  const Variable slurm("SLURM_TOPOLOGY_ADDR", "s9.s4.n1");
  EXPECT_EQ(Must(SwitchesAbove("n1", "")), "s9.s4");
}

TEST(Topology, AGpusNeighboursComeFromHwloc) {
  const Variable description("HWLOC_XMLFILE", "tests/dist/two_sockets.xml");
  const Machine machine(/*with_devices=*/true);
  const Neighbourhood first = machine.Around("0000:10:00.0");
  const Neighbourhood second = machine.Around("0000:90:00.0");
  EXPECT_EQ(Cat(first.socket, first.numa, first.nic), "00eth0");
  EXPECT_EQ(Cat(second.socket, second.numa, second.nic), "11mlx5_1");
}

}  // namespace
}  // namespace lockstep::test
