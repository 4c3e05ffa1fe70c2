#include <tandem/attributes.h>

#include <array>

#include "base/text.h"
#include "graph/operator.h"

namespace tandem {
namespace {

AttributeKind kind_of(const Attribute& value) { return static_cast<AttributeKind>(value.index()); }

std::string_view describe(AttributeKind kind) {
  constexpr std::array<std::string_view, 6> names{"an integer",         "a number",          "a string",
                                                  "a list of integers", "a list of numbers", "a tensor"};
  return names.at(static_cast<std::size_t>(kind));
}

Error missing(std::string_view name) {
  return Error({.cause = concat("the attribute ", quote(name), " is missing"), .mend = "add it to the node"});
}

Error wrong_kind(std::string_view name, const Attribute& value, AttributeKind wanted) {
  return Error({.cause = concat("the attribute ", quote(name), " is ", describe(kind_of(value))),
                .mend = concat("make it ", describe(wanted))});
}

template <AttributeKind kind>
const auto& get(const Attributes::Map& entries, std::string_view name) {
  const auto entry = entries.find(name);
  if (entry == entries.end()) throw missing(name);
  if (kind_of(entry->second) != kind) throw wrong_kind(name, entry->second, kind);
  return std::get<static_cast<std::size_t>(kind)>(entry->second);
}

Attribute as_declared(const AttributeSpec& spec, const Attribute& value) {
  if (kind_of(value) == spec.kind) return value;
  if (const auto* integer = std::get_if<std::int64_t>(&value); integer != nullptr && spec.kind == AttributeKind::real) {
    return static_cast<float>(*integer);
  }
  if (const auto* integers = std::get_if<Ints>(&value); integers != nullptr && spec.kind == AttributeKind::reals) {
    return Floats(integers->begin(), integers->end());
  }
  throw wrong_kind(spec.name, value, spec.kind);
}

}  // namespace

std::int64_t Attributes::integer(std::string_view name) const { return get<AttributeKind::integer>(entries_, name); }
const std::string& Attributes::text(std::string_view name) const { return get<AttributeKind::text>(entries_, name); }
const Ints& Attributes::integers(std::string_view name) const { return get<AttributeKind::integers>(entries_, name); }
const Floats& Attributes::reals(std::string_view name) const { return get<AttributeKind::reals>(entries_, name); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<AttributeKind::tensor>(entries_, name); }

float Attributes::real(std::string_view name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) throw missing(name);
  return std::get<float>(as_declared({entry->first, AttributeKind::real}, entry->second));
}

Attributes complete_attributes(const Operator& op, const Attributes& given) {
  if (op.custom) return given;
  Attributes complete;
  for (const auto& [name, value] : given.entries()) {
    const auto spec = std::ranges::find(op.attributes, name, &AttributeSpec::name);
    if (spec == op.attributes.end()) {
      std::vector<std::string> known;
      for (const AttributeSpec& other : op.attributes) known.push_back(other.name);
      throw Error({.cause = concat(op.name, " has no attribute ", quote(name)), .mend = suggest(name, known)});
    }
    complete.set(name, as_declared(*spec, value));
  }
  for (const AttributeSpec& spec : op.attributes) {
    if (complete.has(spec.name)) continue;
    if (spec.required) throw missing(spec.name);
    if (spec.default_value) complete.set(spec.name, as_declared(spec, *spec.default_value));
  }
  return complete;
}

}  // namespace tandem
