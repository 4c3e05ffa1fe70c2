#include "kernels/tvm/convention.h"

#include "base/text.h"

namespace tandem::tvm {
namespace {

const Argument& argument_at(const Arguments& arguments, std::size_t index, std::initializer_list<Tag> allowed,
                            std::string_view kind) {
  if (index < arguments.values.size() && std::ranges::count(allowed, arguments.tags[index]) > 0) {
    return arguments.values[index];
  }
  throw Error({.cause = concat("argument ", index, " is not ", kind)});
}

}  // namespace

std::int64_t Arguments::integer(std::size_t index) const {
  return argument_at(*this, index, {Tag::integer, Tag::unsigned_integer, Tag::flag}, "an integer").integer;
}

std::string_view Arguments::text(std::size_t index) const {
  return argument_at(*this, index, {Tag::text}, "a string").text;
}

const TensorHeader& Arguments::tensor(std::size_t index) const {
  return *static_cast<const TensorHeader*>(argument_at(*this, index, {Tag::tensor}, "a tensor").pointer);
}

}  // namespace tandem::tvm
