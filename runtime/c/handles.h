// The handles that more than one part of the C API takes.

#pragma once

#include <tandem/c_api.h>
#include <tandem/model.h>
#include <tandem/options.h>

#include <list>
#include <vector>

struct tandem_options {
  tandem::Options options;
};

struct tandem_model {
  explicit tandem_model(tandem::Model loaded);
  tandem_model(const tandem_model&) = delete;

  tandem::Model model;
  std::vector<tandem_spec> inputs;
  std::vector<tandem_spec> outputs;

 private:
  tandem_spec describe(const std::string& name, std::optional<tandem::DType> dtype,
                       const std::vector<tandem::Dim>* dims);

  // What the specs point into.
  std::list<tandem::Shape> shapes_;
  std::list<std::vector<const char*>> symbols_;
};
