#include "tools/run/trace.hpp"

#include "lib/checkpoint/json.hpp"
#include "support/catch.hpp"

namespace ferry::test {

TEST_CASE("a trace accounts for all of each workgroup's time, and its summary puts the longest wait first", "[tools]") {
  const Timeline timeline{{"layer 0: o_proj", "layer 1: \"route\""},
                          {{0, 0, -1, 0, 0, 3000}, {1, 0, -1, 500, 1000, 2000}, {1, 1, 0, 2000, 3500, 4000}}};
  std::map<std::string, double> times;
  const Json trace = Json::parse(tools::trace_text(timeline));
  for (const Json& event : trace.at("traceEvents"))
    if (event["ph"] == "X")
      times[event["tid"].dump() + " " + event["name"].get<std::string>()] += event["dur"].get<double>();
  CHECK(times == std::map<std::string, double>{{"1 o_proj", 3},
                                               {"1 idle", 1},
                                               {"2 idle", 0.5},
                                               {"2 wait for the start", 0.5},
                                               {"2 o_proj", 1},
                                               {"2 wait for o_proj", 1.5},
                                               {"2 \"route\"", 0.5}});
  CHECK_THAT(tools::summarize(timeline), Says("4.0 us on 2 workgroups: 56% running, 25% waiting, 19% idle\n      0.8 "
                                              "us a workgroup: \"route\" waits for o_proj\n"));
}

}  // namespace ferry::test
