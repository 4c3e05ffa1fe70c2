// Values written one after another as bytes, to serve as a key.
#pragma once

#include <tandem/attributes.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tandem {

// It is no hash: two that were written in the same way are equal only if their values are.
class Fingerprint {
 public:
  template <class... Values>
  static Fingerprint of(const Values&... values) {
    Fingerprint print;
    (print << ... << values);
    return print;
  }

  template <class T>
    requires std::is_scalar_v<T>
  Fingerprint& operator<<(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);  // NOLINT(bugprone-sizeof-expression)
    return *this;
  }

  template <class T>
  Fingerprint& operator<<(const std::vector<T>& values) {
    *this << values.size();
    for (const T& value : values) *this << value;
    return *this;
  }

  Fingerprint& operator<<(std::string_view text);
  Fingerprint& operator<<(const Fingerprint& other) { return *this << other.bytes_; }
  Fingerprint& operator<<(DeviceId device) { return *this << device.type << device.index; }
  Fingerprint& operator<<(const Attributes& attributes);

  // A small tensor by its elements. A large one by its address, so it must outlive the fingerprint's use.
  Fingerprint& operator<<(const Tensor& tensor);
  static bool is_small(const Tensor& tensor) { return tensor.bytes() <= 1024; }

  const std::string& bytes() const { return bytes_; }

  friend bool operator==(const Fingerprint&, const Fingerprint&) = default;

 private:
  std::string bytes_;
};

}  // namespace tandem
