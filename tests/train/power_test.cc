#include "train/metrics/power.h"

#include <gmock/gmock.h>

namespace lockstep::test {
namespace {

TEST(PowerMeter, EachCardIsMeteredOnce) {
  const std::vector<Place> places = {{.host = "a", .gpu = "0"},
                                     {.host = "a", .gpu = "1"},
                                     {.host = "a", .gpu = "0"},
                                     {.host = "b", .gpu = "0"}};
  EXPECT_THAT(CardsToMeter(places), testing::ElementsAre("0", "1", "", "0"));
}

TEST(PowerMeter, AveragesTheReadingsSinceItWasLastAsked) {
  PowerMeter meter;
  meter.Note(0, 5000);
  EXPECT_EQ(meter.TakeWatts(), std::nullopt);
  meter.Note(1, 5100);
  meter.Note(2, 5600);
  EXPECT_EQ(meter.TakeWatts(), 300);
  EXPECT_EQ(meter.TakeWatts(), 300);
  meter.Note(4, 7000);
  EXPECT_EQ(meter.TakeWatts(), 700);
}

}  // namespace
}  // namespace lockstep::test
