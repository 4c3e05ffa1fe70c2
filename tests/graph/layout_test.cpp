#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <numeric>

#include "tests/graph/calls.h"

namespace tandem::test {
namespace {

Ints places(const Shape& shape, const Strides& strides) {
  Ints all;
  for (const Ints& index : indices_of(shape)) all.push_back(place_of(index, strides));
  return all;
}

// The only strides that could show `wanted` are the distances to the first neighbour along each axis.
bool can_be_shown(const Ints& wanted, const Shape& shape) {
  Strides strides = row_major(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = shape[axis] > 1 ? wanted[strides[axis]] : 0;
  return places(shape, strides) == wanted;
}

TEST_CASE("The usual layouts") {
  CHECK(row_major({2, 3, 4}) == Strides{12, 4, 1});
  CHECK(row_major({2, 0, 4}) == Strides{4, 4, 1});
  CHECK(channels_last({2, 3, 4, 5}) == Strides{60, 1, 15, 3});
  CHECK(channels_last({2, 3}) == Strides{3, 1});
  CHECK(dense_like({2, 3, 4}, {100, -2, 10}) == Strides{12, 1, 3});
  CHECK(dense_like({2, 3, 4}, {0, 1, 3}) == Strides{12, 1, 3});
  CHECK(broadcast_strides({3, 1}, {5, 7}, {2, 3, 4}) == Strides{0, 5, 0});
}

TEST_CASE("Layouts are compared by where the elements lie") {
  CHECK(same_layout({1, 8, 1, 1}, row_major({1, 8, 1, 1}), channels_last({1, 8, 1, 1})));
  CHECK(same_layout({0, 2}, {1, 2}, {3, 4}));
  CHECK_FALSE(same_layout({2, 2}, {2, 1}, {1, 2}));
  CHECK(is_dense({2, 1, 3}, {1, 99, 2}));
  for (const Strides& strides : {Strides{4, 1}, Strides{0, 1}, Strides{3, -1}, Strides{1, 1}})
    CHECK_FALSE(is_dense({2, 3}, strides));
}

TEST_CASE("A reshape is a view exactly when some strides can show it") {
  const Shape shape{2, 3, 1, 4};
  const std::vector<Strides> layouts{{12, 4, 7, 1}, {12, 1, 7, 3}, {24, 8, 7, 2},    {30, 4, 7, 1},
                                     {0, 0, 7, 1},  {0, 0, 0, 0},  {-12, -4, 7, -1}, {3, 1, 7, 6}};
  for (const Strides& strides : layouts) {
    for (const Shape& to : std::vector<Shape>{{24}, {6, 4}, {2, 12}, {4, 6}, {3, 2, 4}, {1, 2, 3, 2, 1, 2}, {12, 2}}) {
      CAPTURE(strides, to);
      const auto result = reshape_strides(shape, strides, to);
      REQUIRE(result.has_value() == can_be_shown(places(shape, strides), to));
      if (result) CHECK(places(to, *result) == places(shape, strides));
    }
  }
}

TEST_CASE("A strided copy moves each element to its place") {
  const Shape shape{2, 3, 4};
  Ints source(200);
  std::iota(source.begin(), source.end(), -100);
  for (const Strides& from : std::vector<Strides>{{12, 4, 1}, {-40, 4, 1}, {0, 1, -3}}) {
    for (const Strides& to : {row_major(shape), channels_last(shape)}) {
      Ints target(24);
      copy_strided({DType::int64, shape}, reinterpret_cast<const std::byte*>(&source[100]), from,
                   reinterpret_cast<std::byte*>(target.data()), to);
      for (const Ints& index : indices_of(shape)) CHECK(target[place_of(index, to)] == place_of(index, from));
    }
  }
}

TEST_CASE("A strided copy transposes past the edge of a tile, in elements of each size") {
  const Shape shape{2, 35, 67};
  std::string source(8 * 2 * 35 * 67, ' ');
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<char>(i % 251);
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    const std::size_t size = size_of(dtype);
    std::string expected(source.size(), ' ');
    std::string target = expected;
    for (const Ints& index : indices_of(shape))
      source.copy(&expected[size * place_of(index, channels_last(shape))], size,
                  size * place_of(index, row_major(shape)));
    copy_strided({dtype, shape}, reinterpret_cast<const std::byte*>(source.data()), row_major(shape),
                 reinterpret_cast<std::byte*>(target.data()), channels_last(shape));
    CHECK((target == expected));
  }
}

}  // namespace
}  // namespace tandem::test
