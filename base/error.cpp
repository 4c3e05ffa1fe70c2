#include <tandem/error.h>

#include <utility>

#include "base/text.h"

namespace tandem {

Error::Error(Fields fields) : fields_(std::move(fields)) {
  constexpr std::size_t longest_field = 8192;
  for (std::string* field : {&fields_.where, &fields_.cause, &fields_.mend}) *field = abridged(*field, longest_field);
  message_ = where().empty() ? cause() : where() + ": " + cause();
  if (!mend().empty()) message_ += "\n  to mend: " + mend();
}

Error Error::within(const std::string& outer) const {
  if (outer.empty()) return *this;
  Fields fields = fields_;
  fields.where = where().empty() ? outer : outer + ", " + where();
  return Error(std::move(fields));
}

}  // namespace tandem
