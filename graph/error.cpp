#include <tandem/error.h>

#include <utility>

namespace tandem {

Error::Error(Fields fields) : fields_(std::move(fields)) {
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
