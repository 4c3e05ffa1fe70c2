// The attributes of a node, as a custom operator sees them.
#pragma once

#include <tandem/export.h>
#include <tandem/tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tandem {

using Ints = std::vector<std::int64_t>;
using Floats = std::vector<float>;
using Attribute = std::variant<std::int64_t, float, std::string, Ints, Floats, Tensor>;

// A node's attributes. A getter throws for one that is absent or of another kind; an integer will do for a real.
class TANDEM_API Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> entries) : entries_(entries) {}

  bool has(std::string_view name) const { return entries_.contains(name); }
  void set(const std::string& name, Attribute value) { entries_.insert_or_assign(name, std::move(value)); }
  void erase(const std::string& name) { entries_.erase(name); }
  const Map& entries() const { return entries_; }

  std::int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  float real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& integers(std::string_view name) const;
  const Floats& reals(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;

 private:
  Map entries_;
};

}  // namespace tandem
