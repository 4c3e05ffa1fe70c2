#pragma once

#include <tandem/error.h>
#include <tandem/tensor.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tandem::test {

// A temporary folder, with a space in its name.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string path(const std::string& name) const { return root_ / name; }
  std::string put(const std::string& name, const std::string& content) const;  // Returns the path.
  std::vector<std::string> names() const;                                      // Sorted.

 private:
  std::filesystem::path root_;
};

std::string fixture(const std::string& name);
std::string content_of(const std::string& path);
std::string replaced(std::string text, const std::string& old_part, const std::string& new_part);

// Parts of an error's three fields.
struct Refusal {
  std::string where;
  std::string cause;
  std::string mend;
  ErrorCode code = ErrorCode::invalid_model;
};

void check_refusal(const std::function<void()>& work, const Refusal& expected);

// What the fixtures hold, for each type that NumPy has.
std::vector<Tensor> samples();

void check_same(const Tensor& actual, const Tensor& expected);
const Value& value_named(const Graph& graph, const std::string& name);

// Reads seeded, damaged copies of `content`, each of which must load or throw an Error with a place and a mend.
void check_survives_damage(const std::string& content, const std::string& path, const std::function<void()>& read);

}  // namespace tandem::test
