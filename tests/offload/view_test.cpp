#include <ferry/view.hpp>

#include "support/catch.hpp"

namespace ferry::test {

TEST_CASE("parts of a view point into the whole", "[view]") {
  float values[24] = {};
  const View whole{values, {2, 3, 4}};
  CHECK((whole.contiguous() && whole.bytes() == 96 && whole.strides() == Shape{12, 4, 1}));

  const ConstView part = whole.slice(2, 1, 2)[1];
  CHECK((part.data() == values + 13 && part.extents() == Shape{3, 2} && part.strides() == Shape{4, 1}));
  CHECK((!part.contiguous() && part.size() == 6 && part.bytes() == 40));
  CHECK((whole.transpose(0, 1).extents() == Shape{3, 2, 4} && whole.transpose(0, 1).strides() == Shape{4, 12, 1}));
  CHECK(whole.reshape({6, 4})[5].data() == values + 20);
  CHECK((!View{} && whole.slice(0, 2, 0) && whole.slice(0, 2, 0).bytes() == 0));
}

TEST_CASE("a view cannot describe what no array could be", "[view]") {
  const View whole{nullptr, Type::f32, {2, 3}};
  CHECK_THROWS_WITH((View{nullptr, Type::f32, {2, -1}}), Says("must not be negative"));
  CHECK_THROWS_WITH((View{nullptr, Type::f32, {2}, {-1}}), Says("must not be negative"));
  CHECK_THROWS_WITH((View{nullptr, Type::f32, {1LL << 40, 1LL << 40}}), Says("too large"));
  CHECK_THROWS_WITH((View{nullptr, Type::f32, {2, 2}, {1}}), Says("differ in number"));
  CHECK_THROWS_WITH((Shape{1, 1, 1, 1, 1, 1, 1, 1, 1}), Says("more than 8 dimensions"));
  CHECK_THROWS_WITH(whole.slice(1, 2, 2), Says("2 entries from 2 do not fit"));
  CHECK_THROWS_WITH(whole[2], Says("do not fit"));
  CHECK_THROWS_WITH(whole.transpose(0, 2), Says("no dimension 2"));
  CHECK_THROWS_WITH(whole.reshape({7}), Says("differ in size"));
  CHECK_THROWS_WITH(whole.slice(1, 0, 2).reshape({4}), Says("not contiguous"));
}

}  // namespace ferry::test
