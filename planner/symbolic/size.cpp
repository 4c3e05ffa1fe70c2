#include "planner/symbolic/size.h"

#include <algorithm>
#include <iterator>

namespace tandem::symbolic {
namespace {

constexpr std::size_t most_terms = 8;
constexpr std::size_t highest_degree = 8;

}  // namespace

Size::Size(std::int64_t number) : terms_(std::in_place) { add_term({}, number); }

Size Size::symbol(int id) {
  Size size = 0;
  size.add_term({id}, 1);
  return size;
}

void Size::add_term(const Symbols& symbols, std::int64_t coefficient) {
  if (!terms_) return;
  std::int64_t& sum = (*terms_)[symbols];
  const bool overflows = __builtin_add_overflow(sum, coefficient, &sum);
  if (sum == 0) terms_->erase(symbols);
  if (overflows || terms_->size() > most_terms || symbols.size() > highest_degree) terms_.reset();
}

std::optional<std::int64_t> Size::fixed() const {
  if (!has_only_symbols_below(0)) return std::nullopt;
  return terms_->empty() ? 0 : terms_->begin()->second;
}

std::optional<int> Size::as_symbol() const {
  if (!terms_ || terms_->size() != 1) return std::nullopt;
  const auto& [symbols, coefficient] = *terms_->begin();
  return symbols.size() == 1 && coefficient == 1 ? std::optional(symbols[0]) : std::nullopt;
}

bool Size::has_only_symbols_below(int id) const {
  return terms_ &&
         std::ranges::all_of(*terms_, [&](auto& term) { return term.first.empty() || term.first.back() < id; });
}

bool Size::is_at_least(const Size& other) const {
  const Size excess = *this - other;
  return excess.terms_ && std::ranges::all_of(*excess.terms_, [](auto& term) { return term.second > 0; });
}

bool Size::is_zero_with(const Size& other) const {
  if (equals(other)) return true;
  if (!terms_ || !other.terms_ || other.terms_->size() != 1) return false;
  const Symbols& factors = other.terms_->begin()->first;
  return std::ranges::all_of(*terms_, [&](auto& term) { return std::ranges::includes(term.first, factors); });
}

Size operator+(const Size& a, const Size& b) {
  if (!b.terms_) return {};
  Size sum = a;
  for (const auto& [symbols, coefficient] : *b.terms_) sum.add_term(symbols, coefficient);
  return sum;
}

Size operator*(const Size& a, const Size& b) {
  if (!a.terms_ || !b.terms_) return {};
  Size product = 0;
  for (const auto& [left_symbols, left] : *a.terms_) {
    for (const auto& [right_symbols, right] : *b.terms_) {
      Size::Symbols symbols;
      std::ranges::merge(left_symbols, right_symbols, std::back_inserter(symbols));
      std::int64_t coefficient = 0;
      if (__builtin_mul_overflow(left, right, &coefficient)) return {};
      product.add_term(symbols, coefficient);
    }
  }
  return product;
}

Size operator/(const Size& a, const Size& b) {
  if (!a.terms_ || !b.terms_ || b.terms_->size() != 1) return {};
  const auto& [factors, divisor] = *b.terms_->begin();
  Size quotient = 0;
  for (const auto& [symbols, coefficient] : *a.terms_) {
    if (divisor < 0 || coefficient % divisor != 0 || !std::ranges::includes(symbols, factors)) return {};
    Size::Symbols rest;
    std::ranges::set_difference(symbols, factors, std::back_inserter(rest));
    quotient.add_term(rest, coefficient / divisor);
  }
  return quotient;
}

}  // namespace tandem::symbolic
