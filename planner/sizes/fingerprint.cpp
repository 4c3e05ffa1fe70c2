#include "planner/sizes/fingerprint.h"

namespace tandem {

Fingerprint& Fingerprint::operator<<(std::string_view text) {
  *this << text.size();
  bytes_ += text;
  return *this;
}

Fingerprint& Fingerprint::operator<<(const Attributes& attributes) {
  *this << attributes.entries().size();
  for (const auto& [name, value] : attributes.entries()) {
    *this << name << value.index();
    std::visit([this](const auto& held) { *this << held; }, value);
  }
  return *this;
}

Fingerprint& Fingerprint::operator<<(const Tensor& tensor) {
  *this << tensor.dtype() << tensor.shape();
  if (!is_small(tensor)) return *this << tensor.data();
  return *this << std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
}

}  // namespace tandem
