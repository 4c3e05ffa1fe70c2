// Arithmetic on sizes that are known only by name, such as 2 * sequence + 1.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace tandem::symbolic {

// An integer in terms of sizes that only a run tells: a polynomial in symbols, none of which is negative.
// It may also be unknown, as is any result that would be inexact or too long. A test is true only where it is proved.
class Size {
 public:
  Size() = default;
  Size(std::int64_t number);
  static Size symbol(int id);

  bool is_known() const { return terms_.has_value(); }
  std::optional<std::int64_t> fixed() const;
  std::optional<int> as_symbol() const;
  bool equals(const Size& other) const { return is_known() && terms_ == other.terms_; }
  bool is_at_least(const Size& other) const;
  bool is_zero_with(const Size& other) const;  // Whenever `other` is 0, so is this.
  bool has_only_symbols_below(int id) const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b) { return a + b * -1; }

  // Holds wherever `b` is not 0.
  friend Size operator/(const Size& a, const Size& b);

 private:
  using Symbols = std::vector<int>;  // Sorted, and multiplied.

  void add_term(const Symbols& symbols, std::int64_t coefficient);

  std::optional<std::map<Symbols, std::int64_t>> terms_;  // No coefficient is 0.
};

using Sizes = std::vector<Size>;

}  // namespace tandem::symbolic
